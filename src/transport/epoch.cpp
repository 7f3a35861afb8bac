#include "transport/epoch.hpp"

#include <fcntl.h>

#include <algorithm>

#include "protocol/marks.hpp"
#include "transport/port.hpp"
#include "transport/random.hpp"

namespace rebound::transport {
namespace {

// Counting up from a random start keeps a process's epochs distinct, and unlike any other's.
uint32_t next_epoch_id() {
  static std::atomic<uint32_t> last = static_cast<uint32_t>(random_number());
  for (;;) {
    if (const uint32_t id = ++last) return id;
  }
}

// Null for events that break nothing. Links may outlast a port's being down.
void* victim(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      return event.element.qp->qp_context;
    case IBV_EVENT_CQ_ERR:
      return event.element.cq->cq_context;
    case IBV_EVENT_SRQ_ERR:
      return event.element.srq->srq_context;
    default:
      return nullptr;
  }
}

}  // namespace

Epoch::Epoch(uint64_t guid, const Signal& alarm) : alarm_(alarm), id_(next_epoch_id()) {
  const DeviceList list = list_devices();
  ibv_device* device = find_device(list, guid);
  if (!device) throw_error(ENODEV, "looking for the device");
  context_ = open_device(*device);
  check(fcntl(context_->async_fd, F_SETFL, O_NONBLOCK), "fcntl");

  ibv_device_attr attributes{};
  check(ibv_query_device(context_.get(), &attributes), "ibv_query_device");
  hns_ = hns::matches(attributes);
  const auto limit = [](int offered, int wanted) {
    return static_cast<uint32_t>(std::min(offered, wanted));
  };
  // A failed QP flushes all its work, and an overflow would hide the completion that says why.
  const int queue_depth = std::min(attributes.max_qp_wr, attributes.max_cqe / 2);
  limits_ = {hns_ ? hns::kMaxInline : 64,
             limit(attributes.max_qp_init_rd_atom, 16),
             limit(attributes.max_qp_rd_atom, 16),
             limit(queue_depth, 128),
             attributes.max_srq > 0 ? limit(attributes.max_srq_wr, 512) : 0,
             limit(attributes.max_cqe, 4096)};
  if (hns_) page_ = hns::ResetPage(*context_);
  pd_.reset(checked(ibv_alloc_pd(context_.get()), "ibv_alloc_pd"));
}

void Epoch::latch(const char* cause) {
  const char* none = nullptr;
  if (cause_.compare_exchange_strong(none, cause)) alarm_.raise();
}

bool Epoch::probe() {
  if (resetting()) return true;
  if (hns_ && hns::probe(*context_)) {
    latch("the driver reports a reset");
  } else if (disassociated()) {
    latch("the device was removed");
  }
  return resetting();
}

// A resetting driver reports success for commands that it has dropped, but opens no new context.
// Probing afterwards shows that it was this device that opened, not its successor.
void Epoch::prove_working() try {
  if (!resetting()) open_device(*context_->device);
  if (probe()) throw_error(EAGAIN, "the device");
} catch (const std::system_error& error) {
  mark<"a destroy has no proof">();
  if (error.code().value() == EAGAIN) latch("the driver reports a reset");
  probe();
  throw;
}

bool Epoch::disassociated() {
  ibv_device_attr attributes;
  return ibv_query_device(context_.get(), &attributes) == EIO;
}

bool Epoch::read_event() {
  ibv_async_event event{};
  if (ibv_get_async_event(context_.get(), &event) != 0) return false;
  void* broken = victim(event);
  ibv_ack_async_event(&event);
  if (event.event_type == IBV_EVENT_DEVICE_FATAL) latch("DEVICE_FATAL");
  if (event.event_type == IBV_EVENT_PORT_ERR) probe();
  if (event.event_type == IBV_EVENT_PORT_ERR || event.event_type == IBV_EVENT_PORT_ACTIVE ||
      event.event_type == IBV_EVENT_GID_CHANGE) {
    port_news_ = true;
  }
  if (broken) static_cast<Breakable*>(broken)->on_error_event(ibv_event_type_str(event.event_type));
  return true;
}

}  // namespace rebound::transport
