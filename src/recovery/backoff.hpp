#pragma once

#include <algorithm>
#include <string>

#include "transport/clock.hpp"

namespace rebound::recovery {

using transport::Duration;
using transport::kNever;
using transport::Time;
using namespace std::chrono_literals;

// How long to wait before trying again, after waiting so long already. However long an outage is,
// this adds about 3% to it at most.
inline Duration backoff(Duration waited) {
  return std::clamp<Duration>(waited / 32, 1ms, 250ms);
}

// When to try again something that keeps failing.
class Backoff {
 public:
  // Returns the time of the next try.
  Time fail(Time now) {
    since_ = std::min(since_, now);
    return retry_at_ = now + backoff(now - since_);
  }
  // The trouble is over, or is a new one: the next try may come at once.
  void reset() { *this = {}; }

  bool due(Time now) const { return now >= retry_at_; }
  Time retry_at() const { return retry_at_; }

 private:
  Time since_ = kNever;
  Time retry_at_;
};

inline std::string milliseconds(Duration time) {
  return std::to_string(std::chrono::round<std::chrono::milliseconds>(time).count()) + " ms";
}

}  // namespace rebound::recovery
