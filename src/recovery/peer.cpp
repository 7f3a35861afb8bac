#include "recovery/peer.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

using transport::Fault;

namespace {

constexpr Duration kLongestRest = 100ms;  // Between links that carry nothing.
constexpr Duration kDoubt = 1s;

}  // namespace

Peer::Peer(Site& site, std::shared_ptr<transport::Channel> channel, Time now)
    : Task(site.agenda),
      Claimant(site.commons.turns),
      site_(site),
      channel_(std::move(channel)),
      stepped_(now),
      slot_(site.commons.calls, *this) {
  ++site.living;
}

Time Peer::step(Time now) {
  next_step_ = kNever;
  if (!ended_) {
    count_time(now);
    if (site_.links.running()) note_epoch(epoch_, site_.links.queues()->epoch().id(), now);
    read_channel(now);
    follow_call(now);
    if (site_.closing) leave(now);
    if (ending_ && !site_.obstacle.empty()) local_obstacle_ = site_.obstacle;
    try {
      if (now >= retry_at_) advance(now);
    } catch (const std::exception& error) {
      stumble(error, now);
    }
  }
  old_call_.reset();
  if (!call_) slot_.release();
  if (waited_ >= kDoubt) report_outage();
  urgent = outstanding_ || parking_ || !waiters_.empty() || (handshake_.has_far() && !up_);
  const bool far_stopped = call_ && call_->state == Call::State::kUnanswered;
  counting_ = !up_ && !resting_ && !far_stopped && now >= excused_until_;
  if (settled()) return kNever;
  if (retry_at_ > now) wake_by(retry_at_);
  if (excused_until_ > now) wake_by(excused_until_);
  if (counting_ && !ending_) wake_by(now + site_.timeout - waited_);
  if (counting_ && unreported_) wake_by(now + kDoubt - waited_);
  return next_step_;
}

void Peer::stumble(const std::exception& error, Time now) {
  mark<"a step towards a link fails">();
  obstacle_ = as_obstacle(error);
  // The port is watched for all peers at once.
  retry_at_ = site_.links.lacks_route() && !link_ ? now : now + backoff(tried_);
  if (retry_at_ == now) wake();
  if (handshake_.phase() == Phase::kConnect) stop("", now);
  if (site_.links.queues()) site_.links.queues()->epoch().probe();
}

void Peer::count_time(Time now) {
  const Duration passed = now - std::exchange(stepped_, now);
  if (!counting_) return;
  waited_ += passed;
  tried_ += passed;
  if (waited_ < site_.timeout) return;
  // Nothing waits for a parked channel, so a peer that cannot be told is left to find out.
  if (parked_ && !link_ && !in_outage_ && !leaving_) return rest(now);
  mark<"an outage outlasts the time-out">();
  const std::string& obstacle = waiting() ? site_.commons.turns.obstacle() : obstacle_;
  give_up(Fault::kTimedOut,
          "no recovery within " + milliseconds(site_.timeout) +
              (site_.links.running() && !obstacle.empty() ? ": " + obstacle : ""));
}

void Peer::note_epoch(uint32_t& known, uint32_t epoch, Time now) {
  if (std::exchange(known, epoch) != epoch) try_afresh(now);
}

void Peer::try_afresh(Time now) {
  tried_ = 0s;
  if (refusals_ == 0 && now >= excused_until_) dial_at_ = std::min(dial_at_, now);
  retry_at_ = std::min(retry_at_, now);
}

void Peer::read_channel(Time now) {
  std::unique_lock lock(site_.interface.lock());
  const transport::Failure failure = channel_->failure();
  const bool broken = attached_ && !channel_->has_link();
  const std::string cause = broken ? channel_->break_cause() : "";
  outstanding_ = channel_->claims_link();
  if (channel_->confirmed()) handshake_.confirm();
  lock.unlock();
  if (failure.fault != Fault::kNone) give_up(failure.fault, failure.cause);
  if (broken) stop(cause, now);
  if (outstanding_) unpark();
}

void Peer::give_up(Fault fault, const std::string& cause) {
  if (ending_) return;
  ending_ = {fault, cause};
  retry_at_ = {};  // Closing waits only for the living, so the end is not put off.
  --site_.living;
}

void Peer::stop(const std::string& cause, Time now) {
  std::unique_lock lock(site_.interface.lock());
  channel_->break_link(cause);
  const uint64_t retired = channel_->retired();
  outstanding_ = channel_->claims_link();
  lock.unlock();
  attached_ = checking_ = false;
  if (handshake_.offer()) hang_up();
  handshake_.lose_link();
  if (!std::exchange(up_, false)) return;

  // Links that come up and carry nothing must not put the time-out off for ever.
  const bool fruitless = retired_when_up_ == retired;
  if (fruitless) {
    const Duration wasted = std::min(now - up_since_, site_.timeout / 2);
    waited_ += wasted;
    tried_ += wasted;
  } else {
    waited_ = tried_ = 0s;
  }
  unfinished_ = fruitless && cause.empty();
  retry_at_ = now + std::min(tried_ / 32, kLongestRest);
  stepped_ = now;
  counting_ = true;
  urgent = outstanding_;
  obstacle_ = cause;
  in_outage_ = !cause.empty() && !ending_;
  if (!in_outage_) return;
  unreported_ = {cause, now};
  // Where links are parked, the peer's word may be slower than its QP's going.
  if (!site_.parks || !site_.links.running()) report_outage();
  if (far_parks_ && site_.crowded()) park();
}

void Peer::report_outage() {
  if (const auto outage = std::exchange(unreported_, std::nullopt)) {
    ++site_.paused;
    site_.commons.outage.begin(site_.interface.port().name, outage->first, outage->second);
  }
}

void Peer::break_link(const FenceWaiter& waiter, Time now) {
  if (!link_) return;
  read_channel(now);
  stop("", now);
  waiters_.push_back(waiter);
  keep_qp_until_ = now;
}

void Peer::advance(Time now) {
  if (ending_ || leaving_) {
    if (waiting()) site_.commons.turns.leave(*this);
    return ending_ ? end(now) : dial(now);
  }
  if (resting_) return checking_ ? dial(now) : hang_up();
  if (!site_.links.running()) {
    site_.stalled.push_back_once(*this);
    // The peer can fence, and make its QP, while this side's device is away.
    if (const Word mine = word(); mine.type == Type::kQueued && mine != said_) return dial(now);
    // There is nothing to offer, but a long outage must not hide that the peer has died.
    if (outstanding_) dial_if_slow(now);
    return;
  }
  if (handshake_.phase() == Phase::kFence) {
    // A peer that sent to a destroyed QP would take that for a fault, so it is told first.
    if (now < keep_qp_until_) {
      wake_by(keep_qp_until_);
      return dial(now);
    }
    if (!fence()) return;
    handshake_.fenced();
  }
  if (handshake_.phase() == Phase::kCreate) {
    if (parked_) return told_ == word() && far_holds_ == 0 ? rest(now) : dial(now);
    seek_qp(now);
    if (!link_) return;
  }
  if (handshake_.phase() == Phase::kConnect) {
    connect();
    if (ending_) return end(now);
  }
  if (handshake_.phase() == Phase::kUp) come_up(now);
  if (!up_ || checking_) dial(now);
}

// For one link: destroy, then proof that the device was working after it. If the device is
// resetting instead, its own fence will take this link too.
bool Peer::fence() {
  if (!link_) return true;
  if (site_.links.running() && !destroyed_ && site_.links.queues()->epoch().probe()) {
    mark<"a broken link turns out to be a reset">();
  }
  if (!site_.links.running()) {
    site_.stalled.push_back_once(*this);
    return false;
  }
  // Other peers get their turn to destroy first, as one proof serves all. A caller cannot wait.
  if (!destroyed_ && destroy_link() && !(answering_ && handshake_.has_far())) {
    wake();
    return false;
  }
  // A channel that has timed out still deserves a few tries at the proof.
  fence_began_ = std::min(fence_began_, stepped_);
  if (!destroyed_ || !site_.links.proven(*destroyed_)) {
    site_.links.prove_stopped(waited_ >= site_.timeout &&
                              stepped_ - fence_began_ >= site_.timeout / 4);
  }
  release_link();
  return true;
}

bool Peer::destroy_link() {
  if (!link_ || destroyed_) return true;
  // Only a QP that was connected can have been sent to.
  if (link_->far_epoch() != 0 && far_holds_ != 0) {
    forget_old_qp();
    old_qp_ = link_->end().qp;
    site_.links.reserve(link_->end().qp, generation(), stepped_);
  }
  destroyed_ = site_.links.destroy(*link_);
  site_.commons.turns.leave(*this);
  return destroyed_.has_value();
}

void Peer::release_link() {
  if (!link_) return;
  site_.links.release(std::move(link_));
  destroyed_.reset();
  fence_began_ = kNever;
  parking_ = making_room_ = false;
  keep_qp_until_ = {};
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
  far_holds_ = handshake_.link();
  const std::lock_guard lock(site_.interface.lock());
  replayed_ = channel_->resume(*link_, handshake_.far().counts);
  attached_ = true;
  handshake_.connected();
}

void Peer::come_up(Time now) {
  if (std::exchange(up_, true)) return;
  hang_up();
  up_since_ = now;
  since_round_ = site_.rounds;
  {
    const std::lock_guard lock(site_.interface.lock());
    retired_when_up_.reset();
    if (!channel_->idle()) retired_when_up_ = channel_->retired();
    channel_->confirm();
    site_.interface.settle();
  }
  long_turns_ = unfinished_ || far_unfinished_ ? long_turns_ + 1 : 0;
  withdrawals_ = 0;
  seeking_since_ = kNever;
  calls_back_ = false;
  site_.commons.turns.linked(*this, now);
  end_outage(true, now);
  if (site_.closing) wake();
}

void Peer::end_outage(bool restored, Time now) {
  if (!std::exchange(in_outage_, false)) return;
  report_outage();
  --site_.paused;
  site_.commons.outage.end(restored, restored && up_ ? replayed_ : 0, now);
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
