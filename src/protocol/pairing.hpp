#pragma once

#include <compare>
#include <span>
#include <tuple>

#include "protocol/standing.hpp"

namespace rebound::protocol {

// A rail of each side, by its place in that side's list. The first is its home.
struct Pair {
  size_t near = 0;
  size_t far = 0;

  bool operator==(const Pair&) const = default;
};

// Chooses the rails for a channel's next link. Two sides that have heard each other's standing
// choose the same pair, so nothing needs to be agreed.
class Pairing {
 public:
  // `order` is that of the two interfaces' tokens, and settles ties.
  explicit Pairing(std::strong_ordering order) : order_(order) {}

  const Standing& own() const { return own_; }
  const Standing& far() const { return far_; }
  Range far_unfenced() const { return far_moves() ? far_.unfenced : Range{}; }
  // Whether the peer's release knows of standings.
  bool far_moves() const { return far_.count != 0; }
  bool has_choice() const { return own_.count > 1 || far_.count > 1; }
  // Whether a side's pause may be what keeps the channel from a link. The last was on that pair.
  bool own_pause(Pair last) const;
  bool far_pause(Pair last) const;

  // Brings this side's standing up to date.
  void stand(std::span<const RailState> rails, const Range& unfenced);
  void hear(const Standing& far);
  // Whether the peer may be waiting for something that it has not heard.
  bool owes_news(bool away_from_home) const;

  Pair best() const;
  bool usable(Pair pair) const { return own_.rails[pair.near].usable() && far_rail(pair).usable(); }
  // Whether this side should break a link that works on `from`.
  bool improves(Pair to, Pair from) const;
  size_t far_rail_of(const PortAddress& port) const;

  void fail(Pair pair);
  // The number of the last that is not pardoned, on that pair or on any, or zero.
  uint64_t failure(Pair pair) const;
  uint64_t last_failure() const;
  void pardon();

 private:
  using Rank = std::tuple<bool, bool, int>;

  RailState far_rail(Pair pair) const;
  bool reaches(Pair pair) const;
  int fresh_rails(Pair pair) const;
  Rank rank(Pair pair) const;
  void raise(uint64_t& known, uint64_t value);

  std::strong_ordering order_;
  Standing own_{};
  Standing far_{};
  uint64_t health_version_ = 0;   // At which a rail last changed.
  uint64_t awaited_version_ = 0;  // At which a fence last ended, or a rail changed in a pause.
};

}  // namespace rebound::protocol
