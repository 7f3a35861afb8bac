#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "transport/clock.hpp"

namespace rebound::transport {

// A channel's operations since the program last polled.
struct Run {
  uint64_t polls = UINT64_MAX;
  uint64_t length = 0;
  Time packed_since;
};

// Tells a burst from lone messages. In a burst the program sends again, without polling, in little
// more time than a post takes: posting is then the bottleneck, and sharing frames removes it.
// It serves a whole interface, since a burst may be spread over many channels.
template <class Source = Clock>
class Pacer {
 public:
  // Before each small operation that finds no open frame. `polls` counts the program's polls.
  bool should_pack(Run& run, uint64_t polls) {
    if (run.polls == polls) return ++run.length > penalty_ && is_hurried(run);
    run.polls = polls;
    run.length = 0;
    if (penalty_ != 0) [[unlikely]] {
      penalty_ -= std::exchange(penalised_at_, polls) != polls;
    }
    return false;
  }

  // After posting an operation alone.
  void sent_alone() {
    if (began_ == kNever) [[likely]] {
      return;
    }
    ended_ = Source::now();
    cost_ = ended_ - std::exchange(began_, kNever);
  }

  // After posting a burst's frame. A program that leaves one waiting while it computes loses more
  // than packing gains, so for a while only long bursts are packed.
  void sent_packed(const Run& run, uint32_t operations, bool full) {
    const Time since = std::max(run.packed_since, ended_);
    ended_ = Source::now();
    const Duration allowed = std::max(kStranded, 64 * std::min(cost_, kLongestGap));
    if (!full && ended_ - since > allowed + operations * cost_) penalty_ = kPenalty;
  }

 private:
  static constexpr Duration kLongestGap = std::chrono::microseconds(20);
  static constexpr Duration kStranded = std::chrono::microseconds(200);
  static constexpr uint32_t kPenalty = 256;

  // The second of a run is timed, and goes alone: two to each neighbour are no burst.
  [[gnu::noinline]] bool is_hurried(Run& run) {
    const Time now = Source::now();
    if (run.length == 1 || now - ended_ > std::min<Duration>(4 * cost_, kLongestGap)) {
      began_ = now;
      return false;
    }
    run.packed_since = ended_ = now;
    return true;
  }

  uint32_t penalty_ = 0;
  uint64_t penalised_at_ = 0;
  Time began_ = kNever;  // While a post is being timed.
  Time ended_;
  Duration cost_{};
};

}  // namespace rebound::transport
