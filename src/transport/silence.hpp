#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "transport/clock.hpp"

namespace rebound::transport {

// Times how long the oldest work in each of a channel's queues has waited. One queue can be stuck
// while the others move: READs complete in hardware even if the peer's acks are being swallowed.
class Silence {
 public:
  // A name for what is first in each queue, or zero if it is empty.
  using Heads = std::array<uint64_t, 4>;

  Duration measure(const Heads& heads, Time now) {
    Time oldest = now;
    for (size_t i = 0; i < heads.size(); ++i) {
      if (heads[i] == 0 || heads[i] != heads_[i]) since_[i] = now;
      oldest = std::min(oldest, since_[i]);
    }
    heads_ = heads;
    return now - oldest;
  }
  void restart() { heads_ = {}; }

  // Whether it has lasted too long. A stopped peer is found out by calling it, which has to happen
  // well before the time-out. But a huge transfer on a crowded fabric is silent too, and a new link
  // starts it afresh: so each link in a row is given twice as long.
  bool expired(Duration silent, Duration timeout, Time now) {
    if (now - expired_at_ > timeout + silent) doublings_ = 0;
    const Duration first = std::min<Duration>(std::chrono::seconds(10), timeout / 4);
    if (silent <= std::min(first * (1 << doublings_), timeout / 2)) return false;
    doublings_ = std::min(doublings_ + 1, 16);
    expired_at_ = now;
    return true;
  }

 private:
  Heads heads_{};
  std::array<Time, 4> since_{};
  Time expired_at_;
  int doublings_ = 0;
};

}  // namespace rebound::transport
