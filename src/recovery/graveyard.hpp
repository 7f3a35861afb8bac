#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "protocol/greeting.hpp"
#include "recovery/backoff.hpp"

namespace rebound::recovery {

// Channels that have ended. A first greeting does not name this side's generation, so one that is
// read late would start its channel afresh, and a frame could be executed twice.
class Graveyard {
 public:
  // Far longer than TCP holds a greeting whose sender has hung up.
  static constexpr Duration kMemory = 10min;

  using Reason = protocol::Greeting::Reason;

  void bury(uint64_t token, uint64_t far_generation, Reason reason, Time now) {
    for (; !graves_.empty() && now - graves_.front().dug > kMemory; graves_.pop_front()) {
      const auto found = newest_.find(graves_.front().token);
      if (found != newest_.end() && found->second.dug == graves_.front().dug) newest_.erase(found);
    }
    newest_[token] = graves_.emplace_back(Grave{token, far_generation, reason, now});
  }

  // Why it ended. Empty if it has not.
  std::optional<Reason> find(uint64_t token, uint64_t far_generation) const {
    const auto found = newest_.find(token);
    if (found == newest_.end() || far_generation > found->second.far_generation)
      return std::nullopt;
    return found->second.reason;
  }

 private:
  struct Grave {
    uint64_t token;
    uint64_t far_generation;
    Reason reason;
    Time dug;
  };

  std::deque<Grave> graves_;  // Oldest first.
  std::unordered_map<uint64_t, Grave> newest_;
};

}  // namespace rebound::recovery
