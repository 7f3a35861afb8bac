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
    : Stallable(site.agenda),
      Claimant(site.home().commons().turns),
      site_(site),
      channel_(std::move(channel)),
      rail_(&site.home()),
      pairing_(site.control.address().token <=> token()),
      // A pair that is pardoned at once would never be left.
      probation_(std::max<Duration>(site.failback_delay, 1s)),
      stepped_(now),
      slot_(site.home().commons().calls, *this) {
  ++site.living;
  update_standing();
}

Time Peer::step(Time now) {
  next_step_ = kNever;
  if (!ended_) {
    count_time(now);
    if (rail_->running())
      note_epoch(epochs_[near_rail()], rail_->links().queues()->epoch().id(), now);
    update_standing();
    read_channel(now);
    follow_call(now);
    if (site_.closing) leave(now);
    if (ending_) note_local_obstacles();
    try {
      if (now >= retry_at_) advance(now);
    } catch (const std::exception& error) {
      stumble(error, now);
    }
    fence_set_aside(now);
    update_standing();
    if (has_business()) dial(now);
  }
  old_call_.reset();
  if (!call_) slot_.release();
  if (waited_ >= kDoubt) report_outage();
  urgent = outstanding_ || parking_ || (lease_ && !lease_->waiters.empty()) ||
           (handshake_.has_far() && !up_);
  const bool far_stopped = call_ && call_->state == Call::State::kUnanswered;
  const bool stalled = up_ ? awaits_far_fence_ : !resting_;
  trying_ = (stalled || owes_news()) && !far_stopped && now >= excused_until_;
  counting_ = trying_ && stalled && !paused();
  if (settled()) next_step_ = kNever;
  if (up_ && pairing_.last_failure() != 0) wake_by(probation_.ends());
  if (settled()) return next_step_;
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
  retry_at_ = rail_->links().lacks_route() && !lease_ ? now : now + backoff(tried_);
  if (retry_at_ == now) wake();
  if (handshake_.phase() == Phase::kConnect) {
    // On RoCE, connecting resolves the far address.
    if (linked_.link == handshake_.link()) pairing_.fail(linked_.pair);
    stop("", now);
    seeking_since_ = kNever;  // It has had its turn at a QP.
  } else if (handshake_.phase() == Phase::kCreate && !rail_->links().lacks_route()) {
    leave_spare(now);
  }
  rail_->probe();
  rail_->suspect();
}

void Peer::note_local_obstacles() {
  std::string all;
  for (const Rail& rail : site_.rails) {
    if (rail.obstacle().empty()) continue;
    if (!all.empty()) all += "; ";
    all += (&rail == &site_.home() ? "" : "on " + rail.name() + ", ") + rail.obstacle();
  }
  if (!all.empty()) local_obstacle_ = all;
}

void Peer::count_time(Time now) {
  const Duration passed = now - std::exchange(stepped_, now);
  if (trying_) tried_ += passed;
  if (!counting_) return;
  waited_ += passed;
  if (waited_ < site_.timeout) return;
  // Nothing waits for a parked channel, so a peer that cannot be told is left to find out.
  if (parked_ && !lease_ && !in_outage_ && !leaving_) return rest(now);
  mark<"an outage outlasts the time-out">();
  const std::string& obstacle = waiting() ? turns().obstacle() : obstacle_;
  give_up(Fault::kTimedOut, "no recovery within " + milliseconds(site_.timeout) +
                                (rail_->running() && !obstacle.empty() ? ": " + obstacle : ""));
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
  awaits_far_fence_ = channel_->awaits_far_fence();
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
  const bool excused = channel_->awaits_fence();
  outstanding_ = channel_->claims_link();
  lock.unlock();
  attached_ = checking_ = false;
  if (handshake_.offer()) hang_up();
  handshake_.lose_link();
  if (!std::exchange(up_, false)) return;

  // Links that come up and carry nothing must not put the time-out off for ever.
  const bool fruitless = retired_when_up_ == retired && !excused;
  if (fruitless) {
    const Duration wasted = std::min(now - up_since_, site_.timeout / 2);
    if (!paused()) waited_ += wasted;
    tried_ += wasted;
  } else {
    waited_ = tried_ = 0s;
  }
  unfinished_ = fruitless && cause.empty();
  retry_at_ = now + std::min(tried_ / 32, kLongestRest);
  stepped_ = now;
  counting_ = trying_ = true;
  urgent = outstanding_;
  obstacle_ = cause;
  in_outage_ = !cause.empty() && !ending_;
  if (!in_outage_) return;
  unreported_ = {cause, now};
  failed_on_ = rail_;
  rail_->suspect();
  // Where links are parked, the peer's word may be slower than its QP's going.
  if (!site_.parks || !rail_->running()) report_outage();
  if (far_parks_ && site_.crowded()) park();
}

void Peer::report_outage() {
  if (const auto outage = std::exchange(unreported_, std::nullopt)) {
    ++site_.paused;
    site_.home().commons().outage.begin(failed_on_->name(), outage->first, outage->second);
  }
}

void Peer::advance(Time now) {
  if (ending_ || leaving_) {
    if (waiting()) turns().leave(*this);
    return ending_ ? end(now) : dial(now);
  }
  if (resting_) {
    if (checking_) return dial(now);
    if (!has_business()) hang_up();
    return;
  }
  choose_rail(now);
  if (now < retry_at_) return;
  if (handshake_.phase() == Phase::kFence) {
    if (lease_ && !rail_->running()) return await_rail(now);
    // A peer that sent to a destroyed QP would take that for a fault, so it is told first.
    if (now < keep_qp_until_) {
      wake_by(keep_qp_until_);
      return dial(now);
    }
    if (!fence()) return rail_->running() ? void() : await_rail(now);
    if (ending_) return end(now);
    handshake_.fenced();
    choose_rail(now);
  }
  rail_->prepare(now);
  if (!rail_->running()) return await_rail(now);
  if (handshake_.phase() == Phase::kCreate) {
    if (parked_) return told_ == word() && far_holds_ == 0 ? rest(now) : dial(now);
    seek_qp(now);
    if (!lease_) return;
  }
  if (handshake_.phase() == Phase::kConnect) {
    if (!connect(now)) return ending_ ? end(now) : wake();
  }
  if (handshake_.phase() == Phase::kUp) come_up(now);
  if (!up_ || checking_) dial(now);
}

void Peer::await_rail(Time now) {
  rail_->stall(*this);
  // The peer can fence, and make its QP, while this side's device is away.
  if (const Word mine = word(); mine.type == Type::kQueued && mine != said_) return dial(now);
  // There is nothing to offer, but a long outage must not hide that the peer has died.
  if (outstanding_) dial_if_slow(now);
}

bool Peer::connect(Time now) {
  Links& links = rail_->links();
  transport::Link& link = *lease_->link;
  if (links.is_reserved(link.end().qp, generation()) && reusable_qp() != link.end().qp) {
    mark<"a QP has a number that an unfenced NIC still sends to">();
    stop("", now);
    return false;
  }
  // What is still missing is asked for once the link is in use.
  const transport::Pinning pinning = links.fill(link.receives());
  if (pinning == transport::Pinning::kOverLimit) {
    give_up(Fault::kBroken, explain(pinning));
    return false;
  }
  const protocol::Handshake::Far& far = handshake_.far();
  linked_ = {{near_rail(), pairing_.far_rail_of(far.end.port)}, handshake_.link()};
  link.connect(far.end, linked_.link);
  far_holds_ = linked_.link;
  forget_old_qps();
  const std::lock_guard lock(site_.interface.lock());
  replayed_ = channel_->resume(link, far.counts);
  awaits_far_fence_ = channel_->awaits_far_fence();
  attached_ = true;
  handshake_.connected();
  return true;
}

void Peer::come_up(Time now) {
  if (std::exchange(up_, true)) return;
  hang_up();
  // Only an answer shows that the address there is the peer's, so that a refusal can be believed.
  if (!is_peers_address(linked_.pair.far)) checking_ = true;
  lost_calls_ = 0;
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
  turns().linked(*this, now);
  fence_at_ = std::min(fence_at_, now);
  note_link_on(rail_);
  end_outage(true, now);
  if (site_.closing) wake();
}

void Peer::end_outage(bool restored, Time now) {
  if (!std::exchange(in_outage_, false)) return;
  report_outage();
  --site_.paused;
  site_.home().commons().outage.end(restored, restored && up_ ? replayed_ : 0, now);
}

void Peer::end(Time now) {
  stop("", now);
  hang_up();
  fence_at_ = std::min(fence_at_, now);
  if (!ending_) return;
  if (!fence()) return rail_->stall(*this);
  if (!set_aside_.empty()) return;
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
  end_outage(false, now);
  ended_ = true;
  forget_old_qps();
  note_link_on(nullptr);
}

}  // namespace rebound::recovery
