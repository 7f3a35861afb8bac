// What a Peer says and hears on the control network.
#include "protocol/marks.hpp"
#include "recovery/log.hpp"
#include "recovery/peer.hpp"
#include "transport/random.hpp"

namespace rebound::recovery {

using protocol::Greeting;
using transport::Fault;

namespace {

// TCP backs off for ever longer, so a call that is not getting through is made afresh.
constexpr Duration kDialPatience = 1s;
constexpr Duration kFirstDialPatience = 50ms;
// A side with nothing to offer asks after its peer only once it has waited this long.
constexpr Duration kSlow = 500ms;
// However many peers an interface waits for, it repeats about one call in this time.
constexpr Duration kSpacing = 2ms;
// The caller's next call or first frame usually shows that a reply has arrived.
constexpr Duration kReplyPatience = 20ms;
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
  if (in_outage_) return Greeting::Reason::kFault;
  if (making_room_) return Greeting::Reason::kMakingRoom;
  return unfinished_ && far_parks_ ? Greeting::Reason::kUnfinished : Greeting::Reason::kPlanned;
}

Peer::Word Peer::word() const {
  if (leaving_) return {Type::kGoodbye};
  if (ending_) return {Type::kFailed};
  const uint64_t link = handshake_.link();
  if (const auto offer = handshake_.offer()) return {Type::kOffer, link, offer->connected != 0};
  if (!far_parks_) return {};
  if (link_) return parking_ ? Word{Type::kParking, link} : Word{};
  if (parked_) return {Type::kParked, link};
  if (!site_.links.running() || (!waiting() && withdrawals_ == 0)) return {};
  return {waiting() && site_.commons.turns.shut_out() ? Type::kShutOut : Type::kQueued, link};
}

Greeting Peer::greeting() const {
  const Word mine = word();
  Greeting greeting{.type = mine.type,
                    .reason = reason(),
                    .to_token = token(),
                    .from = site_.control.address(),
                    .from_generation = channel_->generation(),
                    .to_generation = far_generation_,
                    .offer = {.link = mine.link}};
  if (mine.type == Type::kOffer) greeting.offer = handshake_.offer().value_or(greeting.offer);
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
    answering_ = true;
    step(now);
    answering_ = false;
    if (const Word mine = word(); !leaving_) {
      if (std::exchange(said_, mine) != mine) {
        dial_at_ = now + kReplyPatience + kSpacing * site_.living;
      }
      // A caller that knows the link's number calls again if it misses this reply.
      if (greeting.names_link() && greeting.offer.link >= mine.link) told_ = mine;
    }
  }
  wake();
  return this->greeting();
}

void Peer::hear(const Greeting& greeting, Time now) {
  refusals_ = 0;
  warned_ = true;
  excused_until_ = {};
  far_parks_ = (greeting.preamble.features & Greeting::kParks) != 0;
  // If the two share a device, the peer may have just freed a QP.
  if (waiting()) site_.commons.turns.retry();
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
  } else if (greeting.names_link() && !leaving_) {
    hear_of_link(greeting, now);
  } else {
    obstacle_ = "the peer at " + name() + " is waiting for its device";
  }
}

void Peer::hear_of_link(const Greeting& greeting, Time now) {
  const bool offers = greeting.type == Type::kOffer;
  const bool current = greeting.offer.link >= handshake_.link();
  if (offers) {
    note_epoch(far_epoch_, greeting.offer.end.epoch, now);
    handshake_.hear(greeting.offer, greeting.counts);
  } else {
    handshake_.catch_up(greeting.offer.link);
    if (greeting.type >= Type::kQueued) obstacle_ = "the peer at " + name() + " has no QP to spare";
  }
  if (attached_ && handshake_.phase() == Phase::kFence) {
    mark<"a peer's word breaks a link">();
    const bool parks = up_ && !offers;
    stop(greeting.reason == Greeting::Reason::kFault ? "the peer lost the link" : "", now);
    if (parks) park();
    parking_ = !offers;
    if (parking_) retry_at_ = now;
  }
  // Every other word comes after the peer's fence.
  if (greeting.type != Type::kParking && greeting.offer.link > far_holds_) {
    far_holds_ = 0;
    forget_old_qp();
  }
  Turns& turns = site_.commons.turns;
  if (greeting.type == Type::kShutOut) turns.plead(greeting.from.hosts[0]);
  if (!current) return;
  keep_qp_until_ = {};
  if (greeting.reason == Greeting::Reason::kMakingRoom) turns.stand_back(now);
  if (!offers) return;
  far_unfinished_ = greeting.reason == Greeting::Reason::kUnfinished;
  unpark();
}

// News goes out at once; the same word again waits.
void Peer::dial(Time now) {
  if (answering_) return;
  const Word mine = word();
  const bool news = mine != said_ && refusals_ == 0;
  if (news && (mine.type == Type::kOffer || mine.type == Type::kParking) && call_) hang_up();
  if (call_) return;
  if (!news && now < dial_at_) return wake_by(dial_at_);
  if (!slot_.take(news && (outstanding_ || parking_ || handshake_.has_far()))) return;
  said_ = mine;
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
  call_seen_ = Call::State::kDialing;
  site_.calling.push_back(*this);
  wake_by(now + dial_patience());
}

void Peer::dial_if_slow(Time now) {
  if (waited_ >= kSlow) return dial(now);
  if (!call_) wake_by(now + kSlow - waited_);
}

// Just after a device's return its network may still drop a packet.
Duration Peer::dial_patience() const {
  if (leaving_ || checking_ || call_seen_ != Call::State::kDialing) return kDialPatience;
  return std::clamp<Duration>(tried_ - (stepped_ - dialed_), kFirstDialPatience, kDialPatience);
}

// A peer that will call back is only asked whether it lives. The jitter keeps the peers of one host
// from calling it in step.
Duration Peer::dial_interval() const {
  Duration interval = std::max<Duration>(4 * backoff(tried_),
                                         std::min<Duration>(tried_ / 2, kSpacing * site_.living));
  if (calls_back_)
    interval = std::max(interval, std::clamp(tried_, kFirstDialPatience, kDialPatience));
  return interval - interval * static_cast<int>(transport::random_number() % 16) / 64;
}

void Peer::hang_up() {
  call_.reset();
  slot_.release();
  protocol::List<Peer, Calling>::remove(*this);
}

void Peer::follow_call(Time now) {
  if (!call_) return;
  Call::State state = call_seen_ = call_->state;
  const Time deadline = dialed_ + dial_patience();
  if (state <= Call::State::kUnanswered && now < deadline) return wake_by(deadline);
  if (state == Call::State::kUnanswered && !call_->delivered()) state = Call::State::kLost;
  if (state == Call::State::kUnanswered && !leaving_ && !checking_) {
    if (slot_.hold()) return;
    // It will find the greeting when it runs again.
    dial_at_ = excused_until_ = now + site_.timeout / 4;
    return hang_up();
  }
  const Greeting reply = call_->reply;
  hang_up();
  if (said_.type == Type::kParking && state == Call::State::kAnswered) keep_qp_until_ = {};
  calls_back_ = state == Call::State::kAnswered && reply.from_generation != 0 &&
                reply.type != Type::kOffer && reply.type != Type::kParked &&
                said_.type != Type::kShutOut;
  dial_at_ = now + dial_interval();

  const bool checked = state != Call::State::kRefused && std::exchange(checking_, false);
  const bool lost = state == Call::State::kDialing || state == Call::State::kLost;
  if (leaving_) {
    // The peer's last frames may not have been acked, so it must get the final count.
    if (!lost || !owes_count_) give_up(Fault::kPeerLeft, "the interface closed");
  } else if (state == Call::State::kAnswered) {
    if (reply.names_link()) told_ = said_;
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
  if (!checking_) return;
  mark<"a peer that no endpoint leads to is called">();
  wake();
}

// Closing lingers until the log is empty. The count is final only once the link has stopped.
void Peer::leave(Time now) {
  if (ending_) return;
  if (leaving_) {
    if (owes_count_) return;
    if (now < left_at_ + kCourtesy) return wake_by(left_at_ + kCourtesy);
    mark<"a goodbye that is not owed is given up">();
    return give_up(Fault::kPeerLeft, "the interface closed");
  }
  {
    const std::lock_guard lock(site_.interface.lock());
    if (!channel_->log_is_empty()) {
      // Nothing says when the log empties, but it takes a link.
      const Duration look = backoff(now - site_.closing.value_or(now));
      if (up_) wake_by(now + std::max<Duration>(look, 10us * site_.living));
      return channel_->hurry(UINT64_MAX);
    }
  }
  stop("", now);
  hang_up();
  leaving_ = true;
  unpark();
  excused_until_ = {};
  dial_at_ = retry_at_ = left_at_ = now;
  if (far_generation_ == 0) give_up(Fault::kPeerLeft, "the interface closed");
  const std::lock_guard lock(site_.interface.lock());
  owes_count_ = !channel_->count_is_known() || channel_->counts().refused != 0;
  if (!owes_count_) wake_by(left_at_ + kCourtesy);
}

}  // namespace rebound::recovery
