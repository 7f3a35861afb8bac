#include "protocol/pairing.hpp"

#include <algorithm>

namespace rebound::protocol {
namespace {

std::span<const RailState> rails_of(const Standing& standing) {
  return std::span(standing.rails).first(standing.count);
}

bool has_pause(const Standing& standing) {
  return std::ranges::count(rails_of(standing), Health::kPaused, &RailState::health) != 0;
}

bool is_held_up(const Standing& side, size_t rail) {
  return has_pause(side) &&
         (side.rails[0].health == Health::kPaused || side.rails[rail].health == Health::kPaused ||
          std::ranges::none_of(rails_of(side), &RailState::usable));
}

// A rail that has newly been in trouble explains the links that have failed.
bool explains_failures(const Standing& before, const Standing& after) {
  for (size_t i = 0; i < before.count; ++i) {
    const Health health = after.rails[i].health;
    if (health != before.rails[i].health && health != Health::kSteady) return true;
  }
  return false;
}

bool share_subnet(const RailState& one, const RailState& other) {
  for (int i = 0, bits = std::min(one.prefix, other.prefix); bits > 0; ++i, bits -= 8) {
    if ((one.port.gid[i] ^ other.port.gid[i]) >> std::max(8 - bits, 0) != 0) return false;
  }
  return true;
}

}  // namespace

bool Pairing::own_pause(Pair last) const {
  return is_held_up(own_, last.near);
}

bool Pairing::far_pause(Pair last) const {
  return is_held_up(far_, last.far);
}

void Pairing::stand(std::span<const RailState> rails, const Range& unfenced) {
  if (own_.unfenced != unfenced) {
    Range both = own_.unfenced;
    both.cover(unfenced);
    own_.unfenced = unfenced;
    ++own_.version;
    if (both != unfenced) awaited_version_ = own_.version;
  }
  const auto same = [this](const RailState& known, const RailState& rail) {
    // With nothing to choose, only a pause is of interest.
    return has_choice() ? known.health == rail.health
                        : (known.health == Health::kPaused) == (rail.health == Health::kPaused);
  };
  if (std::ranges::equal(rails_of(own_), rails, same)) return;
  const Standing before = own_;
  std::ranges::copy(rails, own_.rails.begin());
  own_.count = rails.size();
  health_version_ = ++own_.version;
  if (has_pause(before) || has_pause(own_)) awaited_version_ = own_.version;
  if (explains_failures(before, own_)) pardon();
}

void Pairing::hear(const Standing& far) {
  if (far.count == 0 || far.version < far_.version) return;
  const bool explained = explains_failures(far_, far);
  const uint64_t heard = std::max(far_.heard, far.heard);
  far_ = far;
  far_.heard = heard;
  own_.heard = far.version;
  if (explained) pardon();
  raise(own_.pardon, far.pardon);
  for (size_t near = 0; near < own_.count; ++near) {
    for (size_t i = 0; i < far.count; ++i) raise(own_.failed[near][i], far.failed[i][near]);
  }
}

// At home, the next handshake tells of the other rails soon enough.
bool Pairing::owes_news(bool away_from_home) const {
  return far_moves() &&
         far_.heard < std::max(awaited_version_, away_from_home ? health_version_ : 0);
}

// Until the peer says more, it has one rail, which this side's home reaches.
RailState Pairing::far_rail(Pair pair) const {
  if (far_moves()) return far_.rails[pair.far];
  RailState rail = own_.rails[0];
  rail.health = Health::kSteady;
  return rail;
}

bool Pairing::reaches(Pair pair) const {
  // A channel from an interface to itself has one QP.
  if (order_ == std::strong_ordering::equal && far_moves() && pair.near != pair.far) return false;
  return own_.rails[pair.near].port.reaches(far_rail(pair).port);
}

uint64_t Pairing::failure(Pair pair) const {
  const uint64_t number = own_.failed[pair.near][pair.far];
  return number > own_.pardon ? number : 0;
}

// A side's only rail is in every pair, and it does not tell when that has become steady.
int Pairing::fresh_rails(Pair pair) const {
  return int{own_.count > 1 && own_.rails[pair.near].health == Health::kFresh} +
         int{far_.count > 1 && far_rail(pair).health == Health::kFresh};
}

// Rails in different subnets are often on networks that do not meet.
Pairing::Rank Pairing::rank(Pair pair) const {
  return {pair != Pair{}, !share_subnet(own_.rails[pair.near], far_rail(pair)),
          int{pair.near != 0} + int{pair.far != 0}};
}

// Pairs that keep failing are tried in turn, the one that failed longest ago first.
Pair Pairing::best() const {
  const auto score = [this](Pair pair) {
    const auto place = order_ == std::strong_ordering::less ? std::pair(pair.near, pair.far)
                                                            : std::pair(pair.far, pair.near);
    return std::tuple(!own_.rails[pair.near].usable(), !far_rail(pair).usable(), failure(pair),
                      fresh_rails(pair), rank(pair), place);
  };
  Pair best;
  for (Pair pair; pair.near < own_.count; ++pair.near) {
    for (pair.far = 0; pair.far < std::max<size_t>(far_.count, 1); ++pair.far) {
      if (pair != best && reaches(pair) && score(pair) < score(best)) best = pair;
    }
  }
  return best;
}

// The side whose rail changes is the one to act, so a peer that chooses otherwise is not fought.
bool Pairing::improves(Pair to, Pair from) const {
  return to.near != from.near && usable(to) && fresh_rails(to) == 0 && failure(to) == 0 &&
         rank(to) < rank(from);
}

size_t Pairing::far_rail_of(const PortAddress& port) const {
  for (size_t i = 0; i < far_.count; ++i) {
    if (far_.rails[i].port.gid == port.gid) return i;
  }
  return 0;
}

void Pairing::fail(Pair pair) {
  const uint64_t last = last_failure();
  if (!has_choice() || !usable(pair) || (last != 0 && failure(pair) == last)) return;
  raise(own_.failed[pair.near][pair.far], std::max(last, own_.pardon) + 1);
}

uint64_t Pairing::last_failure() const {
  uint64_t last = 0;
  for (const auto& row : own_.failed) last = std::max(last, std::ranges::max(row));
  return has_choice() && last > own_.pardon ? last : 0;
}

void Pairing::pardon() {
  raise(own_.pardon, last_failure());
}

void Pairing::raise(uint64_t& known, uint64_t value) {
  if (value <= known) return;
  known = value;
  ++own_.version;
}

}  // namespace rebound::protocol
