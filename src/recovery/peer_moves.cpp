// Which rail a Peer's next link is on, and when a link that works is given up for a better one.
#include "protocol/marks.hpp"
#include "recovery/counters.hpp"
#include "recovery/peer.hpp"

namespace rebound::recovery {
namespace {

// For the next link, before the fence of one that is set aside takes the thread.
constexpr Duration kHeadStart = 100ms;
// Far longer than a turn at the QP limit.
constexpr Duration kSparePatience = 1s;

}  // namespace

size_t Peer::near_rail() const {
  return std::ranges::find(site_.rails, rail_, [](Rail& rail) { return &rail; }) -
         site_.rails.begin();
}

// A side that has no device may never hear that the peer's pause is over, and has its own trouble.
bool Peer::paused() const {
  return pairing_.own_pause(linked_.pair) ||
         (pairing_.far_pause(linked_.pair) && std::ranges::any_of(site_.rails, &Rail::has_device));
}

void Peer::update_standing() {
  std::array<protocol::RailState, protocol::kMaxRails> rails;
  std::ranges::transform(site_.rails, rails.begin(), &Rail::state);
  protocol::Range unfenced;
  for (const Lease& lease : set_aside_) {
    if (const uint64_t link = lease.link->number()) unfenced.cover({link, link + 1});
  }
  pairing_.stand({rails.data(), site_.rails.size()}, unfenced);
}

bool Peer::has_told_pause() {
  update_standing();
  return !owes_news();
}

void Peer::hear_standing(const protocol::Standing& standing) {
  update_standing();
  pairing_.hear(standing);
  const std::lock_guard lock(site_.interface.lock());
  channel_->set_far_unfenced(pairing_.far_unfenced());
  if (!std::exchange(awaits_far_fence_, channel_->awaits_far_fence()) || !up_) return;
  // The peer's own time-out bounds its fence, so this side counts only time without an answer.
  waited_ = 0s;
  site_.interface.settle();
}

// Only trying a pair that has failed can show that it works again.
void Peer::judge_pairs(Time now) {
  std::unique_lock lock(site_.interface.lock());
  const uint64_t lost = channel_->take_lost_link();
  lock.unlock();
  if (lost != 0 && lost == linked_.link) pairing_.fail(linked_.pair);
  const uint64_t failure = pairing_.last_failure();
  if (failure > std::exchange(judged_failure_, std::max(judged_failure_, failure))) {
    mark<"a pair of rails is avoided">();
    probation_.fail(now);
    probation_.begin(now);
  } else if (failure != 0 && probation_.over(now)) {
    mark<"a pair of rails is pardoned">();
    pairing_.pardon();
  }
}

// The rail changes only while there is no QP, or the old one can be set aside.
void Peer::choose_rail(Time now) {
  if (!pairing_.has_choice()) return;
  update_standing();
  judge_pairs(now);
  const protocol::Pair best = pairing_.best();
  if (std::exchange(wanted_, best) != best) lost_calls_ = 0;
  Rail& rail = site_.rails[best.near];
  if (&rail == rail_) return;

  const bool down = !rail_->state().usable();
  if (handshake_.offer()) {
    // With nowhere to go, a link may yet outlast its port's trouble.
    if (down ? !pairing_.usable(best) : up_ && !pairing_.improves(best, linked_.pair)) return;
    if (!up_) {
      mark<"an offer on the wrong rail is dropped">();
    } else {
      down ? mark<"a link leaves a port that is down">() : mark<"a channel fails back">();
    }
    const char* reset = down ? rail_->probe() : "";
    stop(reset ? reset : "the port is down", now);
    // If even the best pair has failed, they all may again, and at once.
    retry_at_ = pairing_.failure(best) == 0 ? now : now + backoff(tried_);
  }
  if (lease_) {
    if (!down || (lease_->link->number() != 0 && !pairing_.far_moves())) return;
    set_aside(now);
  }
  use(rail);
}

void Peer::set_aside(Time now) {
  mark<"a link is set aside">();
  {
    const std::lock_guard lock(site_.interface.lock());
    channel_->set_aside(*lease_->link);
  }
  set_aside_.push_back(std::move(*lease_));
  forget_released();
  fence_at_ = now + kHeadStart;
}

void Peer::use(Rail& rail) {
  queue_at(rail.commons().turns);
  protocol::List<Stallable, Stalled>::remove(*this);
  rail_ = &rail;
  hang_up();  // The call may be going over the port that has failed.
}

// It gives no QP. At home that is waited out, but a spare must not keep the channel from the rest.
void Peer::leave_spare(Time now) {
  if (rail_ == &site_.home() || seeking_since_ > now - kSparePatience) return;
  mark<"a spare rail gives no QP">();
  pairing_.fail(wanted_);
  retry_at_ = now + backoff(tried_);
}

// Null: the channel has no link, and needs none.
void Peer::note_link_on(Rail* rail) {
  Rail* const home = &site_.home();
  Rail* const before = std::exchange(away_on_, rail == home ? nullptr : rail);
  if (before == away_on_) return;
  if (rail) ++counters().moves;
  site_.home().commons().moves.note(home->name(), before != nullptr, rail ? rail->name() : "");
}

}  // namespace rebound::recovery
