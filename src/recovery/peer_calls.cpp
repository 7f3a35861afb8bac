// What a Peer says and hears on the control network.
#include "protocol/marks.hpp"
#include "recovery/log.hpp"
#include "recovery/peer.hpp"

namespace rebound::recovery {

using protocol::Greeting;
using transport::Fault;

namespace {

constexpr size_t kMaxDialing = 64;
// TCP backs off for ever longer, so a call that is not getting through is made afresh.
constexpr Duration kDialPatience = 1s;
constexpr Duration kFirewallWarning = 5s;
// A goodbye may be waiting to be read when the first refusal comes.
constexpr Duration kRefusalGrace = 50ms;
// A peer that knows the final count is told goodbye only so that it can free its link.
constexpr Duration kCourtesy = 100ms;

}  // namespace

std::string Peer::name() const {
  return to_string(channel_->far().hosts[0], channel_->far().port);
}

Greeting::Reason Peer::reason() const {
  if (ending_ && ending_->fault == Fault::kTimedOut) return Greeting::Reason::kTimedOut;
  return in_outage_ ? Greeting::Reason::kFault : Greeting::Reason::kPlanned;
}

Greeting Peer::greeting() const {
  Greeting greeting{.type = Greeting::Type::kWait,
                    .reason = reason(),
                    .to_token = token(),
                    .from = site_.control.address(),
                    .from_generation = channel_->generation(),
                    .to_generation = far_generation_};
  const auto offer = handshake_.offer();
  if (leaving_) {
    greeting.type = Greeting::Type::kGoodbye;
  } else if (ending_) {
    greeting.type = Greeting::Type::kFailed;
  } else if (offer) {
    greeting.type = Greeting::Type::kOffer;
    greeting.offer = *offer;
  }
  const std::lock_guard lock(site_.interface.lock());
  greeting.counts = channel_->counts();
  return greeting;
}

Peer::Place Peer::place(const Greeting& greeting) const {
  if (greeting.to_generation != 0 && greeting.to_generation != generation()) return Place::kOlder;
  if (far_generation_ == 0 || greeting.from_generation == far_generation_) return Place::kSame;
  return greeting.from_generation < far_generation_ ? Place::kOlder : Place::kNewer;
}

Greeting Peer::answer(const Greeting& greeting, Time now) {
  if (!ended_) {
    count_time(now);
    read_channel(now);
    hear(greeting, now);
    step(now);
  }
  return this->greeting();
}

void Peer::hear(const Greeting& greeting, Time now) {
  refusals_ = 0;
  warned_ = true;
  // A side that has no channel with this one says so without a generation.
  const bool same = greeting.from_generation == 0 || place(greeting) == Place::kSame;
  if (greeting.type == Greeting::Type::kFailed && greeting.reason == Greeting::Reason::kTimedOut) {
    return give_up(Fault::kTimedOut, "the peer at " + name() + " has not recovered in time");
  }
  if (greeting.type == Greeting::Type::kFailed || !same) {
    return give_up(Fault::kBroken, "the peer at " + name() + " has given the channel up");
  }
  if (greeting.from_generation != 0) far_generation_ = greeting.from_generation;
  if (ending_) return;

  if (greeting.type == Greeting::Type::kGoodbye) {
    mark<"a peer says goodbye">();
    give_up(Fault::kPeerLeft, "the peer at " + name() + " has closed");
    stop("", now);
    const std::lock_guard lock(site_.interface.lock());
    channel_->take_final_counts(greeting.counts);
  } else if (greeting.type == Greeting::Type::kOffer && !leaving_) {
    note_epoch(far_epoch_, greeting.offer.end.epoch, now);
    handshake_.hear(greeting.offer, greeting.counts);
    if (attached_ && handshake_.phase() == Phase::kFence) {
      mark<"a peer's word breaks a link">();
      stop(greeting.reason == Greeting::Reason::kPlanned ? "" : "the peer lost the link", now);
    }
  } else {
    obstacle_ = "the peer at " + name() + " is waiting for its device";
  }
}

void Peer::dial(Time now) {
  if (call_ || now < dial_at_ || site_.dialing >= kMaxDialing) return;
  const protocol::InterfaceAddress& far = channel_->far();
  const size_t host = far.hosts[1] == protocol::Ip{} ? 0 : calls_++ % 2;
  dialed_ = now;
  try {
    call_ = site_.control.call(far.hosts[host], far.port, greeting());
  } catch (const std::system_error& error) {
    call_ = std::make_unique<Call>();
    call_->state =
        error.code().value() == ECONNREFUSED ? Call::State::kRefused : Call::State::kLost;
    obstacle_ = "calling the peer at " + name() + ": " + as_obstacle(error);
  }
  ++site_.dialing;
  counted_ = true;
}

void Peer::hang_up() {
  call_.reset();
  site_.dialing -= std::exchange(counted_, false);
}

void Peer::follow_call(Time now) {
  if (!call_) return;
  Call::State state = call_->state;
  const bool overdue = now - dialed_ > kDialPatience;
  if (overdue && state == Call::State::kUnanswered && !call_->delivered()) {
    state = Call::State::kLost;
  }
  // Calls to stopped peers must not keep others from being called.
  if (overdue) site_.dialing -= std::exchange(counted_, false);
  if (state == Call::State::kDialing && !overdue) return;
  if (state == Call::State::kUnanswered && !((leaving_ || checking_) && overdue)) return;
  const Greeting reply = call_->reply;
  hang_up();
  dial_at_ = now + std::max<Duration>(4 * backoff(tried_), 10ms);

  const bool checked = state != Call::State::kRefused && std::exchange(checking_, false);
  const bool lost = state == Call::State::kDialing || state == Call::State::kLost;
  if (leaving_) {
    // The peer's last frames may not have been acked, so it must get the final count.
    if (!lost || !owes_count_) give_up(Fault::kPeerLeft, "the interface closed");
  } else if (state == Call::State::kAnswered) {
    hear(reply, now);
  } else if (state == Call::State::kIncompatible) {
    give_up(Fault::kBroken,
            "the peer at " + name() + " runs a release of Rebound that is incompatible");
  } else if (state == Call::State::kRefused) {
    mark<"a call is refused">();
    dial_at_ = now + kRefusalGrace;
    if (++refusals_ == 2) give_up(Fault::kPeerLeft, "the peer at " + name() + " is gone");
  } else if (!checked) {
    if (state == Call::State::kDialing || obstacle_.empty()) {
      obstacle_ = "the peer at " + name() + " cannot be reached over TCP";
    }
    if (waited_ > kFirewallWarning && !std::exchange(warned_, true)) {
      warn(site_.interface.port().name + " has had no answer from " + name() +
           " over TCP; is a firewall in the way? (" + obstacle_ + ')');
    }
  }
}

void Peer::check() {
  const std::lock_guard lock(site_.interface.lock());
  checking_ = settled() && !ended_ && !channel_->has_senders();
  if (checking_) mark<"a peer that no endpoint leads to is called">();
}

// Closing lingers until the log is empty. The count is final only once the link has stopped.
void Peer::leave(Time now) {
  if (ending_) return;
  if (leaving_) {
    if (owes_count_ || now < left_at_ + kCourtesy) return;
    mark<"a goodbye that is not owed is given up">();
    return give_up(Fault::kPeerLeft, "the interface closed");
  }
  {
    const std::lock_guard lock(site_.interface.lock());
    if (!channel_->log_is_empty()) return channel_->hurry(UINT64_MAX);
  }
  stop("", now);
  hang_up();
  leaving_ = true;
  dial_at_ = retry_at_ = left_at_ = now;
  if (far_generation_ == 0) give_up(Fault::kPeerLeft, "the interface closed");
  const std::lock_guard lock(site_.interface.lock());
  owes_count_ = !channel_->count_is_known() || channel_->counts().refused != 0;
}

}  // namespace rebound::recovery
