// How a Peer takes its old links through the fence, and keeps their QP numbers from being reused.
#include "protocol/marks.hpp"
#include "recovery/log.hpp"
#include "recovery/peer.hpp"

namespace rebound::recovery {

template <class Visit>
void Peer::for_each_lease(Visit visit) {
  if (lease_) visit(*lease_);
  for (Lease& lease : set_aside_) visit(lease);
}

void Peer::stop(Rail& rail, const std::string& cause, Time now) {
  if (rail_ == &rail) stop(cause, now);
}

bool Peer::destroy_links(Rail& rail) {
  bool all = true;
  for_each_lease([&](Lease& lease) { all = (&lease.rail != &rail || destroy(lease)) && all; });
  return all;
}

void Peer::release_links(Rail& rail, bool proven, Time now) {
  for_each_lease([&](Lease& lease) {
    if (&lease.rail == &rail) release(lease, proven, now);
  });
  forget_released();
}

void Peer::break_link(const FenceWaiter& waiter, Time now) {
  for_each_lease([&](Lease& lease) { lease.waiters.push_back(waiter); });
  if (!lease_) return;
  read_channel(now);
  stop("", now);
  keep_qp_until_ = now;
}

bool Peer::fence() {
  if (lease_ && !fence(*lease_)) return false;
  forget_released();
  return true;
}

// Messages do not wait for these fences, so the next link comes first if it is quick.
void Peer::fence_set_aside(Time now) {
  if (set_aside_.empty() || answering_) return;
  if (now < fence_at_) return wake_by(fence_at_);
  for (Lease& lease : set_aside_) {
    try {
      lease.rail.vet(now);
      fence(lease);
    } catch (const std::exception& error) {
      mark<"the fence of a link that is set aside is put off">();
      as_obstacle(error);
      lease.fence_began = std::min(lease.fence_began, now);
      wake_by(fence_at_ = now + backoff(now - lease.fence_began));
    }
  }
  forget_released();
}

// For one link: destroy, then proof that the device was working after it. If the device is
// resetting instead, or the queues have stopped, their fence will take this link too.
bool Peer::fence(Lease& lease) {
  Rail& rail = lease.rail;
  if (rail.running() && !lease.destroyed && rail.probe()) {
    mark<"a broken link turns out to be a reset">();
  }
  if (!rail.running()) return false;
  // Other peers get their turn to destroy first, as one proof serves all. A caller cannot wait.
  if (!lease.destroyed && destroy(lease) && !(answering_ && handshake_.has_far())) {
    wake();
    return false;
  }
  // A channel that has timed out still deserves a few tries at the proof.
  lease.fence_began = std::min(lease.fence_began, stepped_);
  const Duration patience = site_.timeout / (waited_ >= site_.timeout ? 4 : 1);
  const bool proven = (lease.destroyed && rail.links().proven(*lease.destroyed)) ||
                      rail.links().prove_stopped(stepped_ - lease.fence_began >= patience);
  release(lease, proven, stepped_);
  return true;
}

bool Peer::destroy(Lease& lease) {
  if (lease.destroyed) return true;
  const OldQp old{&lease.rail, lease.link->end().qp, lease.link->number()};
  if (far_may_send(old.link) && std::ranges::count(old_qps_, old.link, &OldQp::link) == 0) {
    old_qps_.push_back(old);
    lease.rail.links().reserve(old.number, generation(), stepped_);
  }
  lease.destroyed = lease.rail.links().destroy(*lease.link);
  if (lease_ && &lease == &*lease_) turns().leave(*this);
  return lease.destroyed.has_value();
}

// What the old QP may still do must not be replayed under it.
void Peer::release(Lease& lease, bool proven, Time now) {
  const uint64_t link = lease.link->number();
  if (!proven && link != 0) {
    give_up(transport::Fault::kTimedOut,
            "an old QP on " + lease.rail.name() + " cannot be stopped");
    stop("", now);
    wake();
  }
  lease.rail.links().release(std::move(lease.link));
  const std::lock_guard lock(site_.interface.lock());
  channel_->drain(link);
  if (channel_->has_link()) site_.interface.settle();
}

void Peer::forget_released() {
  const bool any = set_aside_.remove_if([](const Lease& lease) { return !lease.link; }) != 0;
  if (any) wake();
  if (!lease_ || lease_->link) return;
  lease_.reset();
  parking_ = making_room_ = false;
  keep_qp_until_ = {};
}

// Only a QP that was connected can have been sent to.
bool Peer::far_may_send(uint64_t link) const {
  return link != 0 && !ended_ && (link == far_holds_ || far_unfenced(link));
}

void Peer::forget_old_qps() {
  std::erase_if(old_qps_, [this](const OldQp& old) {
    if (far_may_send(old.link)) return false;
    old.rail->links().vacate(old.number, generation());
    return true;
  });
}

// The next link may have the old number if it comes only after the far end's fence.
std::optional<uint32_t> Peer::reusable_qp() const {
  for (const OldQp& old : old_qps_) {
    if (old.rail == rail_ && !far_unfenced(old.link)) return old.number;
  }
  return std::nullopt;
}

}  // namespace rebound::recovery
