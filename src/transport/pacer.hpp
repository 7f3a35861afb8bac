#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "transport/clock.hpp"

namespace rebound::transport {

// A channel's operations since the program last waited: since it polled twice in a row, or had a
// frame from that peer.
struct Run {
  void end() { polls = UINT64_MAX - 1; }

  uint64_t polls = UINT64_MAX - 1;  // The program's count, at the last operation.
  uint64_t length = 0;
  // Of the open frame.
  Time packed_since;
  uint32_t spares = 0;      // Polls that it may yet outlast.
  uint32_t operations = 0;  // At the last poll.
};

// Tells a burst from lone messages. In a burst the program sends again in little more time than a
// post takes: posting is then the bottleneck, and sharing frames removes it.
// It serves a whole interface, since a burst may be spread over many channels.
template <class Source = Clock>
class Pacer {
 public:
  // Before each small operation that finds no open frame. `polls` counts the program's polls.
  bool should_pack(Run& run, uint64_t polls) {
    const uint64_t between = polls - std::exchange(run.polls, polls);
    if (between <= 1) return ++run.length > penalty_ && is_hurried(run, between != 0);
    run.length = 0;
    if (penalty_ != 0) [[unlikely]] {
      penalty_ -= std::exchange(penalised_at_, polls) != polls;
    }
    return false;
  }

  // Before a zero-copy put behind an unacknowledged one. Its tail can wait for a poll, burst or
  // not, as the program has to poll for its completion.
  bool should_pack_tail(Run& run, uint64_t polls) const {
    if (penalty_ != 0) return false;
    run.spares = polls - std::exchange(run.polls, polls) == 1 ? kSpares : 0;
    run.operations = 0;
    return true;
  }
  // After its WRITE, which can take long to post.
  static void packed_tail(Run& run) { run.packed_since = Source::now(); }

  // At a poll: whether the open frame may wait on, as the program polls after each of its sends.
  static bool spares(Run& run, uint32_t operations, uint64_t polls) {
    const uint32_t added = operations - std::exchange(run.operations, operations);
    if (added != 0) run.polls = polls - 1;
    return added == 1 && run.spares != 0 && --run.spares != 0;
  }

  // After posting an operation alone.
  void sent_alone() {
    if (began_ == kNever) [[likely]] {
      return;
    }
    ended_ = Source::now();
    cost_ = ended_ - std::exchange(began_, kNever);
  }

  // Around posting a burst's frame. A program that leaves one waiting while it computes loses more
  // than packing gains, so for a while only long bursts are packed. A preempted
  // program looks the same, so that while is short unless it happens again soon.
  template <class Post>
  void send_packed(const Run& run, uint32_t operations, bool full, Post post) {
    const Duration allowed = std::max(kStranded, 64 * std::min(cost_, kLongestGap));
    const Time since = std::max(run.packed_since, ended_);
    if (!full && Source::now() - since > allowed + operations * cost_) {
      sentence_ = probation_ != 0 ? std::min(4 * sentence_, kLongestPenalty) : kFirstPenalty;
      penalty_ = sentence_;
      probation_ = kProbation;
    } else {
      probation_ -= probation_ != 0;
    }
    post();
    ended_ = Source::now();
  }

 private:
  static constexpr Duration kLongestGap = std::chrono::microseconds(20);
  static constexpr Duration kStranded = std::chrono::microseconds(200);
  static constexpr uint32_t kFirstPenalty = 4;
  static constexpr uint32_t kLongestPenalty = 256;
  static constexpr uint32_t kProbation = 256;  // Frames that were not left waiting.
  static constexpr uint32_t kSpares = 8;

  // The second of a run is timed, and goes alone: two to each neighbour are no burst.
  [[gnu::noinline]] bool is_hurried(Run& run, bool polled) {
    const Time now = Source::now();
    const bool timed = run.length > penalty_ + 1;
    if (!timed || now - ended_ > std::min<Duration>(4 * cost_, kLongestGap)) {
      if (timed) run.length = 0;
      began_ = now;
      return false;
    }
    run.packed_since = ended_ = now;
    run.spares = polled ? kSpares : 0;
    run.operations = 0;
    return true;
  }

  uint32_t penalty_ = 0;  // Bursts.
  uint32_t sentence_ = 0;
  uint32_t probation_ = 0;
  uint64_t penalised_at_ = 0;
  Time began_ = kNever;  // While a post is being timed.
  Time ended_;
  Duration cost_{};
};

}  // namespace rebound::transport
