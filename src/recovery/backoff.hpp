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

inline std::string milliseconds(Duration time) {
  return std::to_string(std::chrono::round<std::chrono::milliseconds>(time).count()) + " ms";
}

}  // namespace rebound::recovery
