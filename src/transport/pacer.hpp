#pragma once

#include <algorithm>
#include <cstdint>

#include "transport/clock.hpp"

namespace rebound::transport {

// Tells a burst from lone messages. In a burst the program sends again, without polling, in little
// more time than a post takes: posting is then the bottleneck, and sharing frames removes it.
template <class Source = Clock>
class Pacer {
 public:
  // Before each small operation that finds no open frame. `polls` counts the program's polls.
  bool should_pack(uint64_t polls) {
    if (polls != polls_) {
      polls_ = polls;
      run_ = 0;
      timed_ = false;
      penalty_ -= penalty_ != 0;
      return false;
    }
    if (++run_ <= penalty_) return false;
    began_ = Source::now();
    timing_ = !timed_ || began_ - ended_ > std::min<Duration>(4 * cost_, kLongestGap);
    return !timing_;
  }

  // After posting an operation alone.
  void sent_alone() {
    if (!timing_) return;
    ended_ = Source::now();
    cost_ = ended_ - began_;
    timing_ = false;
    timed_ = true;
  }

  // After posting a burst's frame. A program that leaves one waiting while it computes loses more
  // than packing gains, so for a while only long bursts are packed.
  void sent_packed(bool full) {
    ended_ = Source::now();
    const Duration allowed = std::max(kStranded, 64 * std::min(cost_, kLongestGap));
    if (!full && ended_ - began_ > allowed) penalty_ = kPenalty;
  }

 private:
  static constexpr Duration kLongestGap = std::chrono::microseconds(20);
  static constexpr Duration kStranded = std::chrono::microseconds(200);
  static constexpr uint32_t kPenalty = 256;

  uint64_t polls_ = UINT64_MAX;
  uint64_t run_ = 0;
  uint32_t penalty_ = 0;
  bool timing_ = false;
  bool timed_ = false;
  Time began_;
  Time ended_;
  Duration cost_{};
};

}  // namespace rebound::transport
