// One process repeats an operation on another, and checks each. It creates the file `flowing` once
// it is warm, goes on until a little after the file `struck` appears, and prints its longest wait.
//   stall_bench put|get|am plain|failover
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>

#include "ucp.hpp"

namespace {

using namespace ucp_test;
using Clock = std::chrono::steady_clock;

constexpr size_t kLength = 32 << 10;
constexpr uint64_t kMargin = 50;  // Operations before the fault, and after it.

struct Progress {
  std::atomic<uint64_t> sent;
  std::atomic<uint64_t> checked;  // By the target.
  std::atomic<bool> done;
};

ucp_err_handling_mode_t error_mode(std::string_view name) {
#if UCP_API_VERSION >= UCP_VERSION(1, 22)
  if (name == "failover") return UCP_ERR_HANDLING_MODE_FAILOVER;
#endif
  require(name == "plain", "this UCX has no mode " + std::string(name));
  return UCP_ERR_HANDLING_MODE_NONE;
}

ucs_status_t check_message(void* argument, const void*, size_t, void* data, size_t length,
                           const ucp_am_recv_param_t*) {
  Progress& progress = *static_cast<Progress*>(argument);
  require(std::string_view(static_cast<char*>(data), length) == pattern(progress.checked, kLength),
          "a message is wrong, repeated or out of order");
  ++progress.checked;
  return UCS_OK;
}

void serve(std::string_view operation, const Worker& worker, const Memory& memory,
           Progress& progress) {
  const ucp_am_handler_param_t handler{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                     UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                     UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                       .cb = check_message,
                                       .arg = &progress};
  check(ucp_worker_set_am_recv_handler(worker.get(), &handler), "setting the handler");
  wait_until([&] { return progress.done.load(); },
             [&] {
               if (operation == "am" || progress.checked == progress.sent) return worker.progress();
               require(memory.view(0, kLength) == pattern(progress.checked, kLength),
                       "a put is wrong");
               ++progress.checked;
               return true;
             });
}

// Returns once the operation is known to have had the right effect.
void operate(std::string_view operation, const Endpoint& endpoint, const Remote& remote,
             const Memory& local, Progress& progress) {
  const Worker& worker = endpoint.worker();
  if (operation == "get") {
    std::memset(local.data(), 0, kLength);
    worker.finish(remote.get(0, local.part(0, kLength)));
    return require(local.view(0, kLength) == pattern(0, kLength), "a get is wrong");
  }
  pattern(progress.sent, kLength).copy(local.data(), kLength);
  if (operation == "put") {
    worker.finish(remote.put(0, local.view(0, kLength)));
    worker.finish(endpoint.flush());
  } else {
    // The failover mode has no rendezvous.
    const ucp_request_param_t eager{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_AM_SEND_FLAG_EAGER};
    worker.finish(
        Request(ucp_am_send_nbx(endpoint.get(), 0, nullptr, 0, local.data(), kLength, &eager)));
  }
  ++progress.sent;
  wait_until([&] { return progress.checked == progress.sent; }, worker.progress);
}

Clock::duration longest_wait(const std::function<void()>& step) {
  for (uint64_t i = 0; i < kMargin; ++i) step();
  require(std::ofstream("flowing").good(), "cannot create a file here");
  Clock::duration longest{};
  auto last = Clock::now();
  for (uint64_t left = kMargin; left > 0; left -= access("struck", F_OK) == 0 ? 1 : 0) {
    step();
    const auto now = Clock::now();
    longest = std::max(longest, now - last);
    last = now;
  }
  return longest;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view operation = argc == 3 ? argv[1] : "";
  require(operation == "put" || operation == "get" || operation == "am",
          "usage: stall_bench put|get|am plain|failover");
  const ucp_err_handling_mode_t mode = error_mode(argv[2]);
  const Shared<Progress> shared;
  Progress& progress = *shared.operator->();

  Team::run(2, [&](Team& team) {
    // As on two hosts, each process has devices of its own.
    const char* devices = getenv(team.rank() == 0 ? "INITIATOR_DEVICES" : "TARGET_DEVICES");
    if (devices) setenv("UCX_NET_DEVICES", devices, 1);
    Node node(team, {.more_features = UCP_FEATURE_AM});
    const Memory memory(node.context, kLength);
    pattern(0, kLength).copy(memory.data(), kLength);
    const std::string packed = team.gather(memory.pack())[1];
    const Endpoint endpoint(
        node.worker,
        {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
         .address = reinterpret_cast<const ucp_address_t*>(node.addresses[1 - team.rank()].data()),
         .err_mode = mode},
        Errors::kFatal);
    if (team.rank() == 1) {
      serve(operation, node.worker, memory, progress);
    } else {
      const Remote remote(endpoint, packed);
      std::printf("UCX %s on %s\n", ucp_get_version_string(), endpoint.lane("am").c_str());
      const std::chrono::duration<double, std::milli> stall =
          longest_wait([&] { operate(operation, endpoint, remote, memory, progress); });
      std::printf("stall: %.1f ms\n", stall.count());
      progress.done = true;
    }
    // Closing over a link that is still cut is not what is measured.
    std::_Exit(EXIT_SUCCESS);
  });
}
