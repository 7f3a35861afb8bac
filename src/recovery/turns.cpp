#include "recovery/turns.hpp"

#include "protocol/marks.hpp"
#include "transport/link.hpp"

namespace rebound::recovery {
namespace {

constexpr Duration kStuck = 250ms;
// In one step.
constexpr size_t kMostGiven = 16;
constexpr size_t kMostAsked = 256;

}  // namespace

void Turns::move(Claimant& claimant, State state) {
  if (claimant.waiting()) queue(claimant.answering_).erase(claimant.place_);
  protocol::List<Claimant, Turns>::remove(claimant);
  if (claimant.state_ != State::kNone) --count(claimant.state_);
  claimant.state_ = state;
  if (state != State::kNone) ++count(state);
  if (state == State::kOffering || state == State::kLinked) holders_.push_back(claimant);
}

void Turns::ask(Claimant& claimant, Time since, bool answering, Time now) {
  if (claimant.waiting() && claimant.answering_ == answering) return;
  if (count(State::kWaiting) == 0) {
    stuck_ = false;
    if (now >= stand_back_until_ && give(claimant, now)) return;
    contended_ = now;
  }
  mark<"a channel queues for a QP">();
  move(claimant, State::kWaiting);
  claimant.answering_ = answering;
  claimant.place_ = queue(answering).emplace(answering ? since - kHeadStart : since, &claimant);
  retry();
}

void Turns::linked(Claimant& claimant, Time now) {
  last_link_ = now;
  stuck_ = false;
  move(claimant, State::kLinked);
  retry();
}

void Turns::leave(Claimant& claimant) {
  if (claimant.state_ > State::kWaiting) retry();
  move(claimant, State::kNone);
}

// False at the limit.
bool Turns::give(Claimant& claimant, Time now) {
  try {
    move(claimant, claimant.take_qp(now) ? State::kOffering : State::kNone);
    refused_ = false;
  } catch (const transport::NoQp& error) {
    obstacle_ = error.what();
    refused_ = true;
    // The far ends may need QPs of this very device, so offers must leave them some.
    most_offers_ = std::max<size_t>(held() / 2, 1);
    refused_at_ = now;
  }
  return !refused_;
}

Turns::Claimant* Turns::next() {
  const bool may_call = !callers_.empty() && count(State::kOffering) < most_offers_;
  if (may_call && (answerers_.empty() || callers_.begin()->first < answerers_.begin()->first)) {
    return callers_.begin()->second;
  }
  return answerers_.empty() ? nullptr : answerers_.begin()->second;
}

// Goes round the holders. Links are spared unless the device has refused a QP.
bool Turns::evict(size_t wanted, Time now, Time contended, const protocol::Ip* for_host) {
  const size_t holders = held() - count(State::kYielding);
  size_t found = 0;
  for (size_t left = for_host ? holders : std::min(holders, kMostAsked);
       left != 0 && found < wanted; --left) {
    Claimant& holder = *holders_.pop_front();
    holders_.push_back(holder);
    if (holder.state_ == State::kLinked && !refused_ && !for_host) continue;
    if (!holder.yield(now, contended, for_host)) continue;
    move(holder, State::kYielding);
    ++found;
  }
  return found != 0;
}

// An idle link if there is one, and else one that has had a turn. Pleas are repeated, and many
// channels make the same one, so most can be dropped.
bool Turns::hear_plea(Time now) {
  const std::optional<protocol::Ip> host = std::exchange(plea_, std::nullopt);
  if (!host || now < next_plea_) return false;
  const bool found = evict(1, now, now, &*host) || evict(1, now, Time(), &*host);
  next_plea_ = now + (found ? 2 * kStandBack : 1ms);
  return found;
}

Time Turns::step(Time now) {
  if (hear_plea(now)) return now;
  if (count(State::kWaiting) == 0) return kNever;
  if (now < stand_back_until_) return stand_back_until_;
  if (!retry_.due(now)) return retry_.retry_at();

  size_t given = 0;
  refused_ = false;
  if (now - refused_at_ > kStuck) most_offers_ = SIZE_MAX;
  stuck_ = now - std::max(contended_, last_link_) > kStuck;
  for (Claimant* first = next(); first && give(*first, now); first = next()) {
    if (++given == kMostGiven) return now;
  }
  const size_t waiting = count(State::kWaiting);
  const size_t wanted = waiting - std::min(waiting, count(State::kYielding));
  const bool evicted = evict(wanted, now, contended_, nullptr);
  if (evicted || given != 0) retry();
  const Time next_try = retry_.fail(now);
  if (shut_out()) (answerers_.empty() ? callers_ : answerers_).begin()->second->on_shut_out();
  return evicted || given != 0 || shut_out() ? now : next_try;
}

}  // namespace rebound::recovery
