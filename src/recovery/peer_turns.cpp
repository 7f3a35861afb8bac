// How a Peer gets a QP, and does without one, when the device has too few.
#include "protocol/marks.hpp"
#include "recovery/peer.hpp"
#include "transport/random.hpp"

namespace rebound::recovery {
namespace {

// While others wait, a busy link lasts for a turn, and one that looks idle for a moment.
constexpr Duration kTurn = 32ms;
constexpr Duration kMoment = 2ms;
// By the clock alone, a thread that is far behind would take each QP back before it could be used.
constexpr uint64_t kOfferRounds = 32;
constexpr uint64_t kLinkRounds = 2;
// The peer may be stopped, or out of reach.
constexpr Duration kParkingPatience = 1s;
constexpr Duration kCallBackPatience = 250ms;

Duration doubled(Duration time, int times, Duration most) {
  return std::min(time * (1 << std::min(times, 20)), most);
}

}  // namespace

// Follows stop().
void Peer::park() {
  parked_ = !outstanding_;
}

void Peer::unpark() {
  parked_ = resting_ = false;
}

void Peer::rest(Time now) {
  mark<"a parked channel comes to rest">();
  hang_up();
  resting_ = true;
  waited_ = tried_ = 0s;
  end_outage(true, now);
  note_link_on(nullptr);
}

void Peer::seek_qp(Time now) {
  Turns& turns = this->turns();
  if (rail_->links().lacks_route()) {
    obstacle_ = rail_->links().route_obstacle();
    return rail_->stall(*this);
  }
  seeking_since_ = std::min(seeking_since_, now);
  if (handshake_.has_far() || waiting() || withdrawals_ == 0) {
    turns.ask(*this, seeking_since_, handshake_.has_far(), now);
  } else if (now < ask_at_) {
    wake_by(ask_at_);
  } else if (!call_ && now >= excused_until_) {
    // Its offer was not taken up, so it has had its turn.
    turns.ask(*this, seeking_since_ = now, false, now);
  }
  if (lease_ || now < retry_at_) return;
  if (waiting() && turns.shut_out()) leave_spare(now);
  // Each side keeps the old QP's number, or a stale offer, until it hears from the other.
  const Word mine = word();
  const bool unsettled = mine.link > 1 && (mine.link != told_.link || far_holds_ != 0);
  if (unsettled || (waiting() && turns.shut_out())) return dial(now);
  dial_if_slow(now);
}

bool Peer::take_qp(Time now) {
  wake();
  if (ending_ || leaving_ || !rail_->running() || rail_->links().lacks_route()) return false;
  try {
    lease_.emplace(Lease{*rail_, rail_->links().create(generation(), reusable_qp())});
  } catch (const transport::NoQp&) {
    rail_->probe();
    throw;
  } catch (const std::exception& error) {
    stumble(error, now);
    return false;
  }
  handshake_.created(lease_->link->end());
  calls_back_ = false;
  // Two sides that wait for each other must not give up in step.
  const Duration patience = doubled(kTurn, withdrawals_, 8 * kTurn);
  offered_at_ = now;
  since_round_ = site_.rounds;
  offer_patience_ = patience + patience * static_cast<int>(transport::random_number() % 16) / 16;
  return true;
}

// A new link starts a transfer afresh, and its target sees nothing of it. So the turn doubles for
// as long as either side gets nothing done.
bool Peer::has_had_turn(Time now, Time contended) const {
  if (site_.rounds - since_round_ < (up_ ? kLinkRounds : kOfferRounds)) return false;
  if (!up_) return now - offered_at_ >= offer_patience_;
  const Duration longest = site_.timeout / 4;
  if (now - std::max(up_since_, contended) >= doubled(kTurn, long_turns_, longest)) return true;
  if (now - up_since_ < doubled(kMoment, long_turns_, longest)) return false;
  const std::lock_guard lock(site_.interface.lock());
  return !channel_->in_use();
}

bool Peer::yield(Time now, Time contended, const protocol::Ip* for_host) {
  const bool here = for_host && *for_host == site_.control.address().hosts[0];
  if (for_host && !here && !(attached_ && *for_host == channel_->far().hosts[0])) return false;
  if (!handshake_.offer() || !rail_->running() || (attached_ && !far_parks_)) return false;
  if (!has_had_turn(now, contended)) return false;

  count_time(now);
  read_channel(now);
  if (here) turns().stand_back(now);
  wake(true);
  if (!handshake_.offer()) return true;  // It has just broken.
  if (!up_) {
    mark<"an offer is withdrawn">();
    ++withdrawals_;
    ask_at_ = calls_back_ ? now + kCallBackPatience : now;
  }
  if (!attached_) {
    // Its call stays open: that shows whether the peer is stopped.
    handshake_.lose_link();
    return true;
  }
  const bool was_up = up_;
  stop("", now);
  if (was_up) park();
  parked_ ? mark<"an idle link is parked">() : mark<"a busy link's turn ends">();
  parking_ = site_.parks = true;
  making_room_ = for_host && *for_host == channel_->far().hosts[0];
  retry_at_ = now;
  keep_qp_until_ = now + kParkingPatience;
  return true;
}

}  // namespace rebound::recovery
