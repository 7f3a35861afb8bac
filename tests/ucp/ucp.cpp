#include "ucp.hpp"

#include <array>
#include <cstdio>
#include <sstream>
#include <utility>

namespace ucp_test {
namespace {

constexpr ucp_request_param_t kPlain{};
constexpr std::array<size_t, 8> kSizes{8, 300000, 61, 2000, 1, 70001, 8192, 20000};

}  // namespace

void check(ucs_status_t status, std::string_view what) {
  if (status != UCS_OK) fail(std::string(what) + " failed: " + ucs_status_string(status));
}

Context::Context(const ContextOptions& options) {
  ucp_config_t* read = nullptr;
  check(ucp_config_read(nullptr, nullptr, &read), "ucp_config_read");
  const Owner<ucp_config_t, ucp_config_release> config(read);
  if (options.transports) check(ucp_config_modify(read, "TLS", options.transports), "setting TLS");
  const ucp_params_t params{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = options.more_features | UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 |
                  UCP_FEATURE_AMO64,
      .mt_workers_shared = 1};
  ucp_context_h context = nullptr;
  check(ucp_init(&params, read, &context), "ucp_init");
  handle_.reset(context);
}

Worker::Worker(const Context& context, ucs_thread_mode_t mode) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = mode};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context.get(), &params, &worker), "ucp_worker_create");
  handle_.reset(worker);
  ucp_worker_attr_t granted{.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
  check(ucp_worker_query(worker, &granted), "ucp_worker_query");
  require_equal(granted.thread_mode, mode, "the worker's thread mode");
}

std::string Worker::address() const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check(ucp_worker_query(get(), &attributes), "ucp_worker_query");
  const auto release = [this](ucp_address_t* packed) { ucp_worker_release_address(get(), packed); };
  const std::unique_ptr<ucp_address_t, decltype(release)> owner(attributes.address, release);
  return {reinterpret_cast<const char*>(attributes.address), attributes.address_length};
}

Request Worker::receive(std::span<char> into, ucp_tag_t tag) const {
  return Request(ucp_tag_recv_nbx(get(), into.data(), into.size(), tag, ~ucp_tag_t{0}, &kPlain));
}

ucs_status_t Worker::outcome(const Request& request) const {
  wait_until([&] { return request.status() != UCS_INPROGRESS; }, await);
  return request.status();
}

void Worker::finish(Requests& requests) const {
  for (const Request& request : requests) finish(request);
  requests.clear();
}

Memory::Memory(const Context& context, size_t length)
    : context_(context.get()), pages_(length, false) {
  const ucp_mem_map_params_t params{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = data(),
      .length = length};
  check(ucp_mem_map(context_, &params, &handle_), "ucp_mem_map");
}

Memory::~Memory() {
  check(ucp_mem_unmap(context_, handle_), "ucp_mem_unmap");
}

std::string Memory::pack() const {
  void* key = nullptr;
  size_t length = 0;
  check(ucp_rkey_pack(context_, handle_, &key, &length), "ucp_rkey_pack");
  const Owner<void, ucp_rkey_buffer_release> owner(key);
  const auto start = reinterpret_cast<uint64_t>(data());
  return std::string(reinterpret_cast<const char*>(&start), sizeof start)
      .append(static_cast<const char*>(key), length);
}

Endpoint::Endpoint(const Worker& worker, const std::string& address, Errors errors)
    : Endpoint(worker,
               {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                .address = reinterpret_cast<const ucp_address_t*>(address.data())},
               errors) {}

Endpoint::Endpoint(const Worker& worker, ucp_ep_params_t params, Errors errors) : worker_(worker) {
  if (errors == Errors::kHandled) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {
        [](void* count, ucp_ep_h, ucs_status_t) { ++*static_cast<unsigned*>(count); }, &failures_};
  }
  check(ucp_ep_create(worker.get(), &params, &handle_), "ucp_ep_create");
}

Endpoint::~Endpoint() {
  if (handle_) worker_.finish(close(failures_ != 0));
}

Request Endpoint::send(std::string_view bytes, ucp_tag_t tag) const {
  return Request(ucp_tag_send_nbx(handle_, bytes.data(), bytes.size(), tag, &kPlain));
}

Request Endpoint::flush() const {
  return Request(ucp_ep_flush_nbx(handle_, &kPlain));
}

Request Endpoint::close(bool force) {
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = force ? uint32_t{UCP_EP_CLOSE_FLAG_FORCE} : 0};
  return Request(ucp_ep_close_nbx(std::exchange(handle_, nullptr), &params));
}

std::string Endpoint::lane(std::string_view role) const {
  std::vector<char> text(1 << 16);
  {
    const Owner<FILE, std::fclose> stream(fmemopen(text.data(), text.size() - 1, "w"));
    require(stream != nullptr, "fmemopen failed");
    ucp_ep_print_info(handle_, stream.get());
  }
  // As in "lane[0]:  1:rebound/hns_0:1.0 md[1]  -> md[1]/rebound/sysdev[255] amo#0 am".
  std::istringstream lines(text.data());
  for (std::string line; std::getline(lines, line);) {
    const size_t label = line.find("]: ");
    if (label == line.npos || (line + ' ').find(' ' + std::string(role) + ' ') == line.npos)
      continue;
    const size_t start = line.find(':', label + 2) + 1;
    return line.substr(start, line.rfind('.', line.find(' ', start)) - start);
  }
  fail("no lane is for " + std::string(role) + ":\n" + text.data());
}

void Endpoint::require_native() const {
  for (const std::string role : {"am", "rma_bw#0", "amo#0"}) {
    const std::string resource = lane(role);
    // An alias, such as "lo", has no port number.
    if (!resource.starts_with("rebound/") || !resource.ends_with(":1")) {
      fail(std::string("UCP chose ").append(resource).append(" for ").append(role));
    }
  }
}

Remote::Remote(const Endpoint& endpoint, const std::string& packed) : endpoint_(endpoint.get()) {
  std::memcpy(&start_, packed.data(), sizeof start_);
  ucp_rkey_h key = nullptr;
  check(ucp_ep_rkey_unpack(endpoint_, packed.data() + sizeof start_, &key), "ucp_ep_rkey_unpack");
  key_.reset(key);
}

Request Remote::put(size_t offset, std::string_view bytes) const {
  return Request(
      ucp_put_nbx(endpoint_, bytes.data(), bytes.size(), start_ + offset, key_.get(), &kPlain));
}

Request Remote::get(size_t offset, std::span<char> into) const {
  return Request(
      ucp_get_nbx(endpoint_, into.data(), into.size(), start_ + offset, key_.get(), &kPlain));
}

size_t varied_size(uint64_t turn) {
  return kSizes[turn % kSizes.size()];
}

// All have one tag, so a message that is lost, repeated or out of order meets the wrong receive.
void trade_messages(const Endpoint& endpoint, uint64_t round, ucp_tag_t tag) {
  const auto message = [&](size_t i) { return pattern(round * 97 + tag * 13 + i, kSizes[i]); };
  std::array<std::string, kSizes.size()> received;
  Requests requests;
  for (size_t i = 0; i < kSizes.size(); ++i) {
    received[i].resize(kSizes[i]);
    requests.push_back(endpoint.worker().receive(received[i], tag));
    requests.push_back(endpoint.send(message(i), tag));
  }
  endpoint.worker().finish(requests);
  for (size_t i = 0; i < kSizes.size(); ++i) {
    require(received[i] == message(i), "a message is not the one that was sent");
  }
}

}  // namespace ucp_test
