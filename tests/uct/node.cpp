#include "node.hpp"

#include <poll.h>
#include <ucs/debug/log_def.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace uct_test {
namespace {

using Line = std::array<char, 512>;

// Of fixed size, so that it does not look like a leak.
struct {
  std::mutex mutex;
  std::array<Line, 1000> lines;
  size_t count;
} recent;

ucs_log_func_rc_t watch_log(const char*, unsigned, const char*, ucs_log_level_t level,
                            const ucs_log_component_config_t*, const char* format, va_list list) {
  Line text;
  va_list copy;
  va_copy(copy, list);
  std::vsnprintf(text.data(), text.size(), format, copy);
  va_end(copy);
  {
    const std::lock_guard lock(recent.mutex);
    recent.lines[recent.count++ % recent.lines.size()] = text;
  }
  if (std::strstr(text.data(), " paused: ")) {
    ++outages().paused;
    outages().by_access_error += std::strstr(text.data(), "access") != nullptr;
  } else if (std::strstr(text.data(), " moves to ")) {
    ++outages().moved;
  } else if (std::strstr(text.data(), " is back on ")) {
    ++outages().returned;
  } else if (const char* replayed = std::strstr(text.data(), " ms, ")) {
    outages().replayed += std::strtol(replayed + 5, nullptr, 10);
    ++outages().resumed;
  } else {
    outages().firewall_warnings += std::strstr(text.data(), "firewall") != nullptr;
    outages().errors += level <= UCS_LOG_LEVEL_ERROR;
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  return outages().printed ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

uct_component_h find_component(const std::string& name) {
  static std::once_flag watching;
  std::call_once(watching, ucs_log_push_handler, watch_log);
  uct_component_h* list = nullptr;
  unsigned count = 0;
  check(uct_query_components(&list, &count));
  const Owned<uct_component_h*> owner(list, uct_release_component_list);
  for (unsigned i = 0; i < count; ++i) {
    uct_component_attr_t attributes{.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    check(uct_component_query(list[i], &attributes));
    if (attributes.name == name) return list[i];
  }
  throw std::runtime_error("UCX has not loaded " + name);
}

// Calls create(&handle), and owns the result.
template <class Handle, class Create, class Destroy>
Owned<Handle> make(Create create, Destroy destroy) {
  Handle handle{};
  check(create(&handle));
  return {handle, destroy};
}

void progress_or_idle(const Nodes& nodes, const std::function<bool()>& done,
                      const std::function<void()>& idle) {
  const auto deadline = std::chrono::steady_clock::now() + 2min;
  while (!done()) {
    unsigned count = 0;
    for (const Node* node : nodes) count += node->progress();
    if (count != 0) continue;
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("it hangs");
    idle();
  }
}

}  // namespace

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

long count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

Outages& outages() {
  static Outages seen;
  return seen;
}

int logged(const std::string& text) {
  const std::lock_guard lock(recent.mutex);
  return static_cast<int>(std::ranges::count_if(
      recent.lines, [&](const Line& line) { return std::strstr(line.data(), text.c_str()); }));
}

Node::Node(const Options& options)
    : stock_(options.stock), component_(find_component(stock_ ? "ib" : "rebound")) {
  const char* transport = stock_ ? "rc_verbs" : "rebound";
  const char* named = options.port ? options.port : getenv("UCX_NET_DEVICES");
  const std::string port = named ? std::string(named, std::strcspn(named, ",")) : "hns_0:1";
  const std::string device = port.substr(0, port.find(':'));
  const auto md_config = make<uct_md_config_t*>(
      [&](auto* out) { return uct_md_config_read(component_, nullptr, nullptr, out); },
      uct_config_release);
  md_ = make<uct_md_h>(
      [&](auto* out) { return uct_md_open(component_, device.c_str(), md_config.get(), out); },
      uct_md_close);
  async_ = make<ucs_async_context_t*>(
      [](auto* out) { return ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, out); },
      ucs_async_context_destroy);
  worker_ = make<uct_worker_h>(
      [&](auto* out) { return uct_worker_create(async_.get(), UCS_THREAD_MODE_SINGLE, out); },
      uct_worker_destroy);

  uct_iface_params_t params{};
  params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                      UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT |
                      UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
  if (options.handles_errors) params.field_mask |= UCT_IFACE_PARAM_FIELD_ERR_HANDLER;
  params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
  params.mode.device = {transport, port.c_str()};
  params.rx_headroom = kHeadroom;
  params.am_alignment = options.alignment;
  params.err_handler_arg = this;
  params.err_handler = [](void* self, uct_ep_h ep, ucs_status_t status) {
    static_cast<Node*>(self)->failures.emplace_back(ep, status);
    return UCS_OK;
  };
  const auto config = make<uct_iface_config_t*>(
      [&](auto* out) { return uct_md_iface_config_read(md(), transport, nullptr, nullptr, out); },
      uct_config_release);
  iface_ = make<uct_iface_h>(
      [&](auto* out) { return uct_iface_open(md(), worker_.get(), &params, config.get(), out); },
      uct_iface_close);

  const auto receive = [](void* self, void* data, size_t length, unsigned flags) {
    auto* node = static_cast<Node*>(self);
    auto* bytes = static_cast<uint8_t*>(data);
    if (node->on_message) return node->on_message(bytes, length, flags);
    node->messages.emplace_back(bytes, bytes + length);
    return UCS_OK;
  };
  check(uct_iface_set_am_handler(iface(), 0, receive, this, 0));
  uct_iface_progress_enable(iface(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

Address Node::address() const {
  Address own{};
  check(uct_iface_get_device_address(iface(), reinterpret_cast<uct_device_addr_t*>(&own.device)));
  if (stock_) return own;
  check(uct_iface_get_address(iface(), reinterpret_cast<uct_iface_addr_t*>(&own.iface)));
  return own;
}

int Node::arm() const {
  int fd = -1;
  check(uct_iface_event_fd_get(iface(), &fd));
  return uct_iface_event_arm(iface(), UCT_EVENT_RECV | UCT_EVENT_SEND_COMP) == UCS_OK ? fd : -1;
}

Endpoint Node::connect(const Address& far) const {
  uct_ep_params_t params{};
  params.field_mask =
      UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
  params.iface = iface();
  params.dev_addr = reinterpret_cast<const uct_device_addr_t*>(&far.device);
  params.iface_addr = reinterpret_cast<const uct_iface_addr_t*>(&far.iface);
  return make<uct_ep_h>([&](auto* out) { return uct_ep_create(&params, out); }, uct_ep_destroy);
}

Endpoint Node::unconnected() const {
  const uct_ep_params_t params{.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = iface()};
  return make<uct_ep_h>([&](auto* out) { return uct_ep_create(&params, out); }, uct_ep_destroy);
}

std::pair<Endpoint, Endpoint> Node::join(const Node& far) const {
  if (!stock_) return {connect(far.address()), far.connect(address())};
  const auto aim = [](const Endpoint& from, const Node& node, const Endpoint& to) {
    const Address address = node.address();
    std::array<char, 64> bytes{};
    auto* end = reinterpret_cast<uct_ep_addr_t*>(&bytes);
    check(uct_ep_get_address(to.get(), end));
    check(uct_ep_connect_to_ep(from.get(),
                               reinterpret_cast<const uct_device_addr_t*>(&address.device), end));
  };
  std::pair ends{unconnected(), far.unconnected()};
  aim(ends.first, far, ends.second);
  aim(ends.second, *this, ends.first);
  return ends;
}

Memory::Memory(const Node& node, size_t length, uint8_t fill)
    : storage_(length, fill), data_(storage_.data()), length_(length) {
  register_with(node);
}

Memory::Memory(const Node& node, void* data, size_t length)
    : data_(static_cast<uint8_t*>(data)), length_(length) {
  register_with(node);
}

void Memory::register_with(const Node& node) {
  handle_ = make<uct_mem_h>(
      [&](auto* out) {
        return uct_md_mem_reg(node.md(), data_, length_, UCT_MD_MEM_ACCESS_ALL, out);
      },
      [md = node.md()](uct_mem_h handle) { uct_md_mem_dereg(md, handle); });
  check(uct_md_mkey_pack(node.md(), handle_.get(), packed_.data()));
  key_ = unpack(node, packed_);
}

Key unpack(const Node& node, const PackedKey& packed) {
  auto bundle = std::make_unique<uct_rkey_bundle_t>();
  check(uct_rkey_unpack(node.component(), packed.data(), bundle.get()));
  return {bundle.release(), [component = node.component()](uct_rkey_bundle_t* unpacked) {
            uct_rkey_release(component, unpacked);
            delete unpacked;
          }};
}

void progress_until(const Nodes& nodes, const std::function<bool()>& done) {
  progress_or_idle(nodes, done, std::this_thread::yield);
}

void sleep_until(const Nodes& nodes, const std::function<bool()>& done) {
  progress_or_idle(nodes, done, [&] {
    std::vector<pollfd> events;
    for (const Node* node : nodes) {
      if (events.emplace_back(pollfd{node->arm(), POLLIN}).fd < 0) return;
    }
    poll(events.data(), events.size(), 10);
  });
}

void submit(const Nodes& nodes, const std::function<ssize_t()>& start) {
  ssize_t result = 0;
  progress_until(nodes, [&] { return (result = start()) != UCS_ERR_NO_RESOURCE; });
  if (result < 0) check(static_cast<ucs_status_t>(result));
}

ssize_t try_send(uct_ep_h ep, const Bytes& message, uint8_t id) {
  const auto pack = [](void* to, void* from) {
    const Bytes& bytes = *static_cast<const Bytes*>(from);
    std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(to));
    return bytes.size();
  };
  return uct_ep_am_bcopy(ep, id, pack, const_cast<Bytes*>(&message), 0);
}

void send(const Nodes& nodes, uct_ep_h ep, const Bytes& message) {
  submit(nodes, [&] { return try_send(ep, message); });
}

ucs_status_t flush(const Nodes& nodes, uct_ep_h ep, unsigned flags) {
  Completion completion;
  ucs_status_t status = UCS_OK;
  progress_until(nodes, [&] {
    return (status = uct_ep_flush(ep, flags, &completion)) != UCS_ERR_NO_RESOURCE;
  });
  if (status != UCS_INPROGRESS) return status;
  progress_until(nodes, [&] { return completion.done(); });
  return completion.status;
}

void chatter_until(const Nodes& nodes, uct_ep_h ep, const std::function<bool()>& done) {
  progress_until(nodes, [&] {
    uct_ep_check(ep, 0, nullptr);
    return done();
  });
}

}  // namespace uct_test
