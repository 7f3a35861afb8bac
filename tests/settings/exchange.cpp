// exchange NAME [PEER]: a UCP program that publishes its address in the file NAME.address. With a
// peer, it swaps and checks messages. It ends once the file "stop" exists, after one round at
// least.
#include <ucp/api/ucp.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <numeric>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Words = std::vector<uint32_t>;

constexpr ucp_request_param_t kPlain{};

void check(ucs_status_t status, const std::string& what) {
  if (status != UCS_OK) throw std::runtime_error(what + ": " + ucs_status_string(status));
}

Owned<ucp_context> make_context() {
  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  ucp_context_h context = nullptr;
  check(ucp_init(&params, nullptr, &context), "ucp_init");
  return {context, ucp_cleanup};
}

Owned<ucp_worker> make_worker(ucp_context_h context) {
  const ucp_worker_params_t params{};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context, &params, &worker), "ucp_worker_create");
  return {worker, ucp_worker_destroy};
}

void publish(ucp_worker_h worker, const std::string& name) {
  ucp_address_t* address = nullptr;
  size_t length = 0;
  check(ucp_worker_get_address(worker, &address, &length), "ucp_worker_get_address");
  const std::string bytes(reinterpret_cast<const char*>(address), length);
  ucp_worker_release_address(worker, address);
  std::ofstream(name + ".partial") << bytes;
  fs::rename(name + ".partial", name + ".address");
}

// The worker owns the endpoint.
ucp_ep_h connect(ucp_worker_h worker, const std::string& peer) {
  while (!fs::exists(peer + ".address")) std::this_thread::sleep_for(5ms);
  std::ifstream file(peer + ".address");
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               .address = reinterpret_cast<const ucp_address_t*>(bytes.data())};
  ucp_ep_h endpoint = nullptr;
  check(ucp_ep_create(worker, &params, &endpoint), "ucp_ep_create");
  return endpoint;
}

void await(ucp_worker_h worker, ucs_status_ptr_t request) {
  if (!UCS_PTR_IS_PTR(request)) return check(UCS_PTR_STATUS(request), "starting a request");
  const Owned<void> owner(request, ucp_request_free);
  while (ucp_request_check_status(request) == UCS_INPROGRESS) {
    if (ucp_worker_progress(worker) == 0) std::this_thread::sleep_for(20us);
  }
  check(ucp_request_check_status(request), "a request");
}

Words trade(ucp_worker_h worker, ucp_ep_h endpoint, const Words& out) {
  Words in(out.size());
  const size_t bytes = out.size() * sizeof out[0];
  ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, in.data(), bytes, 0, 0, &kPlain);
  await(worker, ucp_tag_send_nbx(endpoint, out.data(), bytes, 0, &kPlain));
  await(worker, receive);
  return in;
}

void converse(ucp_worker_h worker, ucp_ep_h endpoint) {
  for (uint32_t round = 1;; ++round) {
    for (const size_t count : {2, 500, 100'000}) {  // Short, buffered and rendezvous.
      Words words(count);
      std::iota(words.begin(), words.end(), round);
      if (trade(worker, endpoint, words) != words) throw std::runtime_error("wrong data");
    }
    const Words stop{fs::exists("stop")};
    if (trade(worker, endpoint, stop)[0] != 0 || stop[0] != 0) break;
  }
  await(worker, ucp_worker_flush_nbx(worker, &kPlain));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw std::runtime_error("usage: exchange NAME [PEER]");
  setlinebuf(stdout);  // Tests wait for lines of UCX's log.
  const Owned<ucp_context> context = make_context();
  const Owned<ucp_worker> worker = make_worker(context.get());
  publish(worker.get(), argv[1]);
  if (argc == 3) converse(worker.get(), connect(worker.get(), argv[2]));
  while (!fs::exists("stop")) std::this_thread::sleep_for(100ms);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "exchange: " << error.what() << '\n';
  return 1;
}
