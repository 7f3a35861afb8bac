#pragma once

#include <chrono>

namespace rebound::transport {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Time kNever = Time::max();

}  // namespace rebound::transport
