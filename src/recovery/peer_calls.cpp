// When a Peer calls on the control network, and what it makes of the outcome.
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
// While another of the peer's addresses has yet to be tried. It is many round trips of a cluster.
constexpr Duration kGlance = 2ms;
// A side with nothing to offer asks after its peer only once it has waited this long.
constexpr Duration kSlow = 500ms;
// However many peers an interface waits for, it repeats about one call in this time.
constexpr Duration kSpacing = 2ms;
constexpr Duration kReplyPatience = 20ms;
constexpr Duration kFirewallWarning = 5s;
// A goodbye may be waiting to be read when the first refusal comes.
constexpr Duration kRefusalGrace = 50ms;
// A peer that knows the final count is told goodbye only so that it can free its link.
constexpr Duration kCourtesy = 100ms;
constexpr int kMostDoublings = 5;

}  // namespace

std::string Peer::name() const {
  return to_string(channel_->far().hosts[0], channel_->far().port);
}

// Until the peer has told of its rails, there are the two addresses in its own.
protocol::Ip Peer::far_host(size_t rail) const {
  if (pairing_.far_moves() && rail != 0) return pairing_.far().rails[rail].host;
  return channel_->far().hosts[rail];
}

// Another than its first may lead to a firewall, or to some other host.
bool Peer::is_peers_address(size_t rail) const {
  return (answering_rails_ >> rail & 1) != 0 || far_host(rail) == far_host(0);
}

// Calls begin on the rails that the link wants. Each that is lost goes on to the next of the
// peer's, and after those to the next of this side's that works.
protocol::Pair Peer::call_route() const {
  // While pairs are on trial, searching for a way to call from each would take too long.
  if (answered_ && pairing_.last_failure() != 0 && pairing_.usable(*answered_)) return *answered_;
  size_t count = pairing_.far().count;
  size_t first = wanted_.far;
  if (count == 0) {
    count = channel_->far().hosts[1] == protocol::Ip{} ? 1 : 2;
    first = wanted_.near == 0 ? 0 : 1;
  } else if (first == 0 && !site_.home().state().usable()) {
    // What took this side's home port may have taken the peer's, which it could not yet tell of.
    const auto works = [this](size_t rail) {
      return pairing_.far().rails[rail].usable() && far_host(rail) != site_.home().state().host;
    };
    if (wanted_.near < count && works(wanted_.near)) first = wanted_.near;
  }
  protocol::Pair route{wanted_.near + lost_calls_ / count, (first + lost_calls_) % count};
  const size_t rails = site_.rails.size();
  for (const size_t end = route.near + rails; route.near != end; ++route.near) {
    if (site_.rails[route.near % rails].state().usable()) break;
  }
  route.near %= rails;
  return route;
}

// News goes out at once; the same word again waits.
void Peer::dial(Time now) {
  if (answering_) return;
  update_standing();
  const Word mine = word();
  const bool news = mine != said_ && refusals_ == 0;
  if (news && (mine.type == Type::kOffer || mine.type == Type::kParking) && call_) hang_up();
  if (call_) return;
  if (!news && now < dial_at_) return wake_by(dial_at_);
  if (!slot_.take(news && (outstanding_ || parking_ || handshake_.has_far()))) return;
  said_ = mine;
  const protocol::Pair route = call_route();
  called_ = route;
  // Routing knows neither what has failed nor which port is this interface's home.
  const bool has_others = site_.control.address().hosts[1] != protocol::Ip{};
  const protocol::Ip from = has_others ? site_.rails[route.near].state().host : protocol::Ip{};
  dialed_ = now;
  try {
    call_ = site_.control.call(from, far_host(route.far), channel_->far().port, greeting());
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
  const Duration slow = kSlow + kSpacing * turns().waiters();
  const Duration waited = std::max(waited_, tried_);  // A pause counts only as the second.
  if (waited >= slow) return dial(now);
  if (!call_) wake_by(now + slow - waited);
}

// Just after a device's return its network may still drop a packet.
Duration Peer::dial_patience() const {
  if (leaving_ || checking_ || call_seen_ != Call::State::kDialing) return kDialPatience;
  if (in_outage_ && lost_calls_ + 1 < pairing_.far().count) return kGlance;
  return std::clamp<Duration>(tried_ - (stepped_ - dialed_), kFirstDialPatience, kDialPatience);
}

// A peer that will call back is only asked whether it lives. The jitter keeps the peers of one host
// from calling it in step.
Duration Peer::dial_interval() const {
  const size_t crowd = site_.living + 8 * turns().waiters();
  Duration interval =
      std::max<Duration>(4 * backoff(tried_), std::min<Duration>(tried_ / 2, kSpacing * crowd));
  if (calls_back_)
    interval = std::max(interval, std::clamp(tried_, kFirstDialPatience, kDialPatience));
  return interval - interval * static_cast<int>(transport::random_number() % 16) / 64;
}

// The caller's next call or first frame usually shows that a reply has arrived.
Duration Peer::reply_patience() const {
  return kReplyPatience + kSpacing * site_.living;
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
  if (state == Call::State::kRefused && !is_peers_address(called_.far)) {
    mark<"a refusal at an untried address is not believed">();
    state = Call::State::kLost;
  }
  if (state == Call::State::kAnswered) answering_rails_ |= 1U << called_.far;
  answered_ = state == Call::State::kAnswered ? std::optional(called_) : std::nullopt;
  if (state == Call::State::kUnanswered && !leaving_ && !checking_) {
    if (slot_.hold()) return;
    // It will find the greeting when it runs again. Each such call takes a place in its backlog.
    dial_at_ = excused_until_ = now + site_.timeout / 4 * (1 << excuses_);
    excuses_ = std::min(excuses_ + 1, kMostDoublings);
    return hang_up();
  }
  old_call_ = std::move(call_);
  const Greeting& reply = old_call_->reply;
  hang_up();
  if (said_.type == Type::kParking && state == Call::State::kAnswered) keep_qp_until_ = {};
  calls_back_ = state == Call::State::kAnswered && reply.from_generation != 0 &&
                reply.type != Type::kOffer && reply.type != Type::kParked &&
                said_.type != Type::kShutOut;
  dial_at_ = now + dial_interval();

  const bool checked = state != Call::State::kRefused && std::exchange(checking_, false);
  const bool lost = state == Call::State::kDialing || state == Call::State::kLost;
  lost_calls_ += lost;
  if (leaving_) {
    // The peer's last frames may not have been acked, so it must get the final count.
    if (!lost || !owes_count_) give_up(Fault::kPeerLeft, "the interface closed");
  } else if (state == Call::State::kAnswered) {
    if (reply.names_link()) note_told(said_);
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
    unreached_since_ = std::min(unreached_since_, dialed_);
    if (now - unreached_since_ > kFirewallWarning && !std::exchange(warned_, true)) {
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
