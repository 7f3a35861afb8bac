#include "ucx/iface.hpp"

#include <bit>
#include <thread>

#include "recovery/log.hpp"
#include "ucx/boundary.hpp"
#include "ucx/costs.hpp"

namespace rebound::ucx {
namespace {

// A kept message's descriptor is preceded by its buffer's address, and then by UCT's pointer.
constexpr size_t kKeptPrefix = 2 * sizeof(void*);
// The program copies a shorter message rather than tie up a whole buffer.
constexpr size_t kWorthKeeping = 256;
constexpr int kFramesPerProgress = 1024;

template <class T>
T parameter(const uct_iface_params_t& params, uint64_t field, const T& value, T otherwise) {
  return (params.field_mask & field) != 0 ? value : otherwise;
}

transport::BufferLayout layout_for(const uct_iface_params_t& params, size_t headroom) {
  const size_t alignment =
      parameter<size_t>(params, UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT, params.am_alignment, 1);
  if (!std::has_single_bit(alignment) || alignment > transport::page_size()) {
    throw Error(UCS_ERR_INVALID_PARAM, "messages align to a power of two, up to one page");
  }
  // The header begins a cache line, so that a short message takes only one.
  if (alignment == 1) return {headroom + kKeptPrefix, 64, 64 - sizeof(protocol::Header)};
  return {
      headroom + kKeptPrefix, std::max<size_t>(alignment, 64),
      parameter<size_t>(params, UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET, params.am_align_offset, 0)};
}

}  // namespace

Iface::Iface(Md& domain, uct_worker_h owner, const uct_iface_params_t& params,
             const uct_iface_config_t& settings)
    : IfaceBase(iface_ops(), domain.handle(), owner, params, settings),
      headroom_(
          parameter<size_t>(params, UCT_IFACE_PARAM_FIELD_RX_HEADROOM, params.rx_headroom, 0)),
      for_ucp_((params.field_mask & UCT_IFACE_PARAM_FIELD_FEATURES) != 0),
      connector_(domain.open_interface(params.mode.device.dev_name, layout_for(params, headroom_))),
      core_(connector_->interface()) {}

Iface::~Iface() {
  while (Endpoint* endpoint = endpoints_.front()) guarded([&] { destroy(*endpoint); });
}

void Iface::query(uct_iface_attr_t& attributes) {
  begin_query(attributes);
  const transport::Port& port = core_.port();
  auto& cap = attributes.cap;
  cap.flags |= UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_PENDING |
               UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_PUT_SHORT |
               UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_BCOPY |
               UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_ATOMIC_CPU |
               UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_EP_CHECK;
  cap.event_flags =
      UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
  cap.am.max_short = cap.put.max_short = kMaxShort;
  cap.am.max_bcopy = protocol::kMaxBody;
  // UCP would register a buffer only to have it copied, so it is not offered this.
  if (!for_ucp_) {
    cap.flags |= UCT_IFACE_FLAG_AM_ZCOPY;
    cap.am.max_zcopy = protocol::kMaxBody;
    cap.am.max_hdr = kMaxShort;
  }
  cap.put.max_bcopy = cap.get.max_bcopy = kMaxBounced;
  cap.put.max_zcopy = cap.get.max_zcopy = max_transfer();
  cap.am.max_iov = cap.put.max_iov = cap.get.max_iov = max_segments();
  cap.am.opt_zcopy_align = cap.put.opt_zcopy_align = cap.get.opt_zcopy_align = 512;
  cap.am.align_mtu = cap.put.align_mtu = cap.get.align_mtu = size_t{128} << port.address.mtu;
  cap.atomic32.op_flags = cap.atomic64.op_flags =
      UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_AND) | UCS_BIT(UCT_ATOMIC_OP_OR) |
      UCS_BIT(UCT_ATOMIC_OP_XOR);
  cap.atomic32.fop_flags = cap.atomic64.fop_flags =
      cap.atomic64.op_flags | UCS_BIT(UCT_ATOMIC_OP_SWAP) | UCS_BIT(UCT_ATOMIC_OP_CSWAP);
  attributes.device_addr_len = sizeof(protocol::PortAddress);
  attributes.iface_addr_len = sizeof(protocol::InterfaceAddress);
  attributes.overhead = kOverhead;
  attributes.latency = ucs_linear_func_make(kLatency, 1e-9);
  attributes.bandwidth.shared = port.bandwidth;
  if (port.address.alias == 0) return;
  // An alias is chosen only while nothing else is allowed, and never as a rail for rendezvous.
  attributes.latency.c *= 100;
  attributes.bandwidth.shared /= 100;
  cap.flags &= ~uint64_t{UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY};
}

[[gnu::flatten]] unsigned Iface::progress(uct_iface_h handle) noexcept {
  Iface& self = *static_cast<Iface*>(handle);
  const unsigned count = guarded([&] {
    const std::lock_guard lock(self.core_.lock());
    return self.core_.progress() ? self.deliver() : 0;
  });
  if (count == 0 && self.core_.cpu_is_wanted()) [[unlikely]] {
    std::this_thread::yield();
  }
  return count;
}

inline unsigned Iface::deliver() {
  unsigned count = 0;
  delivering_ = true;
  const bool news = core_.take_news();
  int frames = 0;
  while (transport::Buffer* frame = core_.take_message()) {
    if (!deliver_messages(*frame, count)) core_.buffers().give_received(*frame);
    if (++frames < kFramesPerProgress) continue;
    core_.post_news();
    break;
  }
  if (core_.has_outcomes() || !waiting_.empty()) count += deliver_outcomes(news);
  core_.settle_after_poll();
  delivering_ = false;
  if (!destroyed_.empty()) [[unlikely]] {
    bury_destroyed();
  }
  return count;
}

unsigned Iface::deliver_outcomes(bool news) {
  unsigned count = 0;
  // The handler comes before the failed completions: with none, they must not speak first.
  for (;; ++count) {
    if (transport::Sender* sender = core_.take_failing()) {
      const transport::Unlocked unlocked(core_.lock());
      static_cast<Endpoint*>(sender)->report_failure();
    } else if (auto* operation = static_cast<Operation*>(core_.take_finished())) {
      const transport::Unlocked unlocked(core_.lock());
      operation->endpoint->complete(*operation);
    } else {
      break;
    }
  }
  if (news && !waiting_.empty()) {
    const transport::Unlocked unlocked(core_.lock());
    protocol::List<Endpoint, Waiting> turn;
    turn.splice(waiting_);
    while (Endpoint* endpoint = turn.pop_front()) count += endpoint->resume();
  }
  return count;
}

void Iface::bury_destroyed() {
  destroyed_.clear();
}

inline ucs_status_t Iface::call_handler(protocol::Kind id, protocol::Bytes body, unsigned flags) {
  const Handler& handler = handlers[static_cast<size_t>(id)];
  return handler.call(handler.argument, const_cast<std::byte*>(body.data()), body.size(), flags);
}

// Returns whether the program keeps the buffer.
inline bool Iface::deliver_messages(transport::Buffer& frame, unsigned& count) {
  const transport::Unlocked unlocked(core_.lock());
  if (protocol::is_packed(frame.kind)) {
    count += deliver_packed(frame);
    return false;
  }
  ++count;
  if (frame.length < kWorthKeeping) {
    call_handler(frame.kind, frame.bytes(), 0);
    return false;
  }
  // Beforehand, as the program may release it from within the callback.
  const std::array<void*, 2> prefix{&frame, static_cast<uct_recv_desc_t*>(&kept_)};
  std::memcpy(frame.body() - headroom_ - kKeptPrefix, prefix.data(), kKeptPrefix);
  return call_handler(frame.kind, frame.bytes(), UCT_CB_PARAM_FLAG_DESC) == UCS_INPROGRESS;
}

unsigned Iface::deliver_packed(const transport::Buffer& frame) {
  unsigned count = 0;
  const auto deliver_one = [&](protocol::Kind id, protocol::Bytes body) {
    call_handler(id, body, 0);
    ++count;
    return true;
  };
  if (!protocol::for_each_record(protocol::Kind::kPackedMessages, frame.bytes(), deliver_one)) {
    REBOUND_LOG(ERROR, "a peer sent a malformed frame of messages");
  }
  return count;
}

void Iface::release_kept(uct_recv_desc_t* kept, void* descriptor) {
  transport::Interface& core = static_cast<Kept*>(kept)->iface->core_;
  const auto* prefix = static_cast<std::byte*>(descriptor) - kKeptPrefix;
  const std::lock_guard lock(core.lock());
  core.buffers().give_received(*static_cast<transport::Buffer*>(protocol::load<void*>(prefix)));
}

ucs_status_t Iface::flush() {
  const std::lock_guard lock(core_.lock());
  bool done = true;
  endpoints_.for_each([&](Endpoint& endpoint) { done = endpoint.hurry() && done; });
  return done ? UCS_OK : UCS_INPROGRESS;
}

Endpoint& Iface::create_endpoint(const protocol::InterfaceAddress& far) {
  const std::lock_guard lock(core_.lock());
  auto* endpoint = new Endpoint(*this, far);
  endpoints_.push_back(*endpoint);
  return *endpoint;
}

void Iface::destroy(Endpoint& endpoint) {
  std::unique_ptr<Endpoint> owner(&endpoint);
  endpoint.close();
  if (delivering_) destroyed_.push_back(std::move(owner));
}

Operation& Iface::new_operation() {
  Operation* operation = free_operations_.pop_front();
  if (!operation) return operations_.emplace_back();
  std::destroy_at(operation);
  return *new (operation) Operation;  // With parentheses, it would clear the segments too.
}

}  // namespace rebound::ucx
