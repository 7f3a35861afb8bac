#include "recovery/peer.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

using transport::Fault;

Time Peer::step(Time now) {
  if (ended_) return kNever;
  if (!site_.obstacle.empty() || !ending_) local_obstacle_ = site_.obstacle;
  count_time(now);
  if (site_.links.running()) note_epoch(epoch_, site_.links.queues()->epoch().id(), now);
  read_channel(now);
  follow_call(now);
  if (site_.closing) leave(now);
  if (now >= retry_at_) {
    try {
      advance(now);
    } catch (const std::exception& error) {
      mark<"a step towards a link fails">();
      obstacle_ = as_obstacle(error);
      retry_at_ = now + backoff(tried_);
      if (handshake_.phase() == Phase::kConnect) stop("", now);
      if (site_.links.queues()) site_.links.queues()->epoch().probe();
    }
  }
  if (settled()) return kNever;
  if (up_) return now + 1ms;  // Lingering, or checking.
  const Time soon = now + backoff(tried_);
  return retry_at_ > now ? std::min(retry_at_, soon) : soon;
}

void Peer::count_time(Time now) {
  const Duration passed = now - std::exchange(stepped_, now);
  if (up_ || (call_ && call_->state == Call::State::kUnanswered)) return;
  waited_ += passed;
  tried_ += passed;
  if (waited_ < site_.timeout) return;
  mark<"an outage outlasts the time-out">();
  give_up(Fault::kTimedOut,
          "no recovery within " + milliseconds(site_.timeout) +
              (site_.links.running() && !obstacle_.empty() ? ": " + obstacle_ : ""));
}

void Peer::note_epoch(uint32_t& known, uint32_t epoch, Time now) {
  if (std::exchange(known, epoch) != epoch) try_afresh(now);
}

void Peer::try_afresh(Time now) {
  tried_ = 0s;
  dial_at_ = std::min(dial_at_, now);
  retry_at_ = std::min(retry_at_, now);
}

void Peer::read_channel(Time now) {
  std::unique_lock lock(site_.interface.lock());
  const transport::Failure failure = channel_->failure();
  const bool broken = attached_ && !channel_->has_link();
  const std::string cause = channel_->break_cause();
  outstanding_ = !channel_->idle();
  if (channel_->confirmed()) handshake_.confirm();
  lock.unlock();
  if (failure.fault != Fault::kNone) give_up(failure.fault, failure.cause);
  if (broken) stop(cause, now);
}

void Peer::give_up(Fault fault, const std::string& cause) {
  if (!ending_) ending_ = {fault, cause};
}

void Peer::stop(const std::string& cause, Time now) {
  std::unique_lock lock(site_.interface.lock());
  channel_->break_link(cause);
  const uint64_t retired = channel_->retired();
  lock.unlock();
  attached_ = checking_ = false;
  if (handshake_.offer()) hang_up();
  handshake_.lose_link();
  if (!std::exchange(up_, false)) return;

  // Links that come up and carry nothing must not put the time-out off for ever.
  if (retired_when_up_ == retired) {
    const Duration wasted = std::min(now - up_since_, site_.timeout / 2);
    waited_ += wasted;
    tried_ += wasted;
  } else {
    waited_ = tried_ = 0s;
  }
  retry_at_ = now + tried_ / 32;
  stepped_ = now;
  obstacle_ = cause;
  in_outage_ = !cause.empty() && !ending_;
  if (in_outage_) site_.outage.begin(site_.interface.port().name, cause, now);
}

void Peer::break_link(const FenceWaiter& waiter, Time now) {
  if (!link_) return;
  read_channel(now);
  stop("", now);
  waiters_.push_back(waiter);
}

void Peer::advance(Time now) {
  if (ending_) return end(now);
  if (leaving_) return dial(now);
  if (!site_.links.running()) {
    // There is nothing to offer, but a long outage must not hide that the peer has died.
    if (outstanding_ && waited_ > 500ms) dial(now);
    return;
  }
  if (handshake_.phase() == Phase::kFence) {
    if (!fence()) return;
    handshake_.fenced();
  }
  if (handshake_.phase() == Phase::kCreate) {
    if (!site_.links.running()) return;
    link_ = site_.links.create(generation());
    handshake_.created(link_->end());
    dial_at_ = now;
  }
  if (handshake_.phase() == Phase::kConnect) {
    connect();
    // The peer's first frame usually confirms the link, and saves a call.
    dial_at_ = now + 20ms;
    if (ending_) return end(now);
  }
  if (handshake_.phase() == Phase::kUp) come_up(now);
  if (!up_ || checking_) dial(now);
}

// For one link: destroy, then proof that the device was working after it. If the device is
// resetting instead, its own fence will take this link too.
bool Peer::fence() {
  if (!link_) return true;
  if (!site_.links.running()) return false;
  if (site_.links.queues()->epoch().probe()) {
    mark<"a broken link turns out to be a reset">();
    return false;
  }
  destroy_link();
  // A channel that has timed out still deserves a few tries at the proof.
  fence_began_ = std::min(fence_began_, stepped_);
  site_.links.prove_stopped(waited_ >= site_.timeout &&
                            stepped_ - fence_began_ >= site_.timeout / 4);
  release_link();
  return true;
}

void Peer::destroy_link() {
  if (!link_) return;
  // Only a QP that was connected can have been sent to.
  if (link_->far_epoch() != 0) {
    forget_old_qp();
    old_qp_ = link_->end().qp;
    site_.links.reserve(link_->end().qp, generation());
  }
  site_.links.destroy(*link_);
}

void Peer::release_link() {
  if (!link_) return;
  site_.links.release(std::move(link_));
  fence_began_ = kNever;
  waiters_.clear();
  const std::lock_guard lock(site_.interface.lock());
  channel_->drain();
}

void Peer::forget_old_qp() {
  if (old_qp_) site_.links.vacate(*old_qp_, generation());
  old_qp_.reset();
}

void Peer::connect() {
  // What is still missing is asked for once the link is in use.
  const transport::Pinning pinning = site_.links.fill(link_->receives());
  if (pinning == transport::Pinning::kOverLimit) return give_up(Fault::kBroken, explain(pinning));
  link_->connect(handshake_.far().end);
  forget_old_qp();
  const std::lock_guard lock(site_.interface.lock());
  replayed_ = channel_->resume(*link_, handshake_.far().counts);
  attached_ = true;
  handshake_.connected();
}

void Peer::come_up(Time now) {
  if (std::exchange(up_, true)) return;
  hang_up();
  up_since_ = now;
  {
    const std::lock_guard lock(site_.interface.lock());
    retired_when_up_.reset();
    if (!channel_->idle()) retired_when_up_ = channel_->retired();
    channel_->confirm();
    site_.interface.settle();
  }
  end_outage(true, now);
}

void Peer::end_outage(bool restored, Time now) {
  if (std::exchange(in_outage_, false)) site_.outage.end(restored, restored ? replayed_ : 0, now);
}

void Peer::end(Time now) {
  stop("", now);
  hang_up();
  if (!ending_ || !fence()) return;
  // Only now, as the fence can be what shows that the device is resetting.
  if (!local_obstacle_.empty()) ending_->cause += "; on this side, " + local_obstacle_;
  const bool left = ending_->fault == Fault::kPeerLeft;
  std::unique_lock lock(site_.interface.lock());
  const bool lost = !channel_->idle();
  // A peer that left with nothing owed is no failure.
  channel_->end(*ending_, !left);
  lock.unlock();
  // No endpoint is left to hear of it.
  if (site_.closing && lost && !left) {
    REBOUND_LOG(ERROR, site_.interface.port().name + " closed with operations for " + name() +
                           " undelivered: " + ending_->cause);
  }
  forget_old_qp();
  end_outage(false, now);
  ended_ = true;
}

}  // namespace rebound::recovery
