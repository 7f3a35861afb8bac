#include "transport/queues.hpp"

#include <fcntl.h>

#include <algorithm>

namespace rebound::transport {
namespace {

constexpr uint32_t kMostUnsharedLinks = 1024;

}  // namespace

Queues::Queues(Device& device, Buffers& buffers, bool share_receives)
    : device_(device), epoch_(*device.epoch()), events_(create_comp_channel(epoch_.context())) {
  Epoch& epoch = epoch_;
  check(fcntl(events_->fd, F_SETFL, O_NONBLOCK), "fcntl");
  Breakable* self = this;
  const auto create_cq = [&](uint32_t size) {
    return checked(ibv_create_cq(&epoch.context(), static_cast<int>(size), self, events_.get(), 0),
                   "ibv_create_cq");
  };
  send_cq_.reset(create_cq(epoch.limits().completions));
  const uint32_t depth = epoch.limits().shared_depth;
  if (!share_receives || depth == 0) {
    ibv_device_attr limits{};
    check(ibv_query_device(&epoch.context(), &limits), "ibv_query_device");
    const uint32_t size = std::min<uint32_t>(limits.max_cqe, kMostUnsharedLinks * kOwnReceives);
    most_links_ = std::max(size / kOwnReceives, 1U);
    receive_cq_.reset(create_cq(size));
    return;
  }
  receive_cq_.reset(create_cq(std::min(2 * depth, epoch.limits().completions)));
  ibv_srq_init_attr attributes{self, {depth, 1, 0}};
  srq_.reset(checked(ibv_create_srq(&epoch.pd(), &attributes), "ibv_create_srq"));
  // hns keeps one slot of a full ring empty.
  shared_ = std::make_unique<ReceiveQueue>(buffers, srq_.get(), nullptr, depth - 1);
}

void Queues::fail(const char* cause) {
  const char* none = nullptr;
  if (failure_.compare_exchange_strong(none, cause)) device_.alarm().raise();
}

Pin* Queues::refill(ReceiveQueue& queue) {
  if (!protocol::List<Queues>::holds(*this) || !usable()) return nullptr;
  try {
    return queue.refill(epoch_, device_.pins());
  } catch (const std::exception&) {
    fail("posting receives failed");
    return nullptr;
  }
}

void Queues::add(uint32_t qp, Link& link) {
  links_[qp] = &link;
  last_qp_ = kNoQp;
}

void Queues::remove(uint32_t qp, const Link& link) {
  if (find(qp) == &link) links_.erase(qp);
  last_qp_ = kNoQp;
}

void Queues::arm() {
  for (ibv_cq* cq : {send_cq(), receive_cq()}) {
    if (usable() && ibv_req_notify_cq(cq, 0) != 0) fail("ibv_req_notify_cq failed");
  }
}

void Queues::take_events() {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  while (ibv_get_cq_event(events_.get(), &cq, &context) == 0) ibv_ack_cq_events(cq, 1);
  if (errno != EAGAIN && errno != EINTR && !epoch_.probe()) fail("ibv_get_cq_event failed");
}

}  // namespace rebound::transport
