#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/desks.hpp"
#include "protocol/command.hpp"

namespace rebound::cli {

// Puts one request to all of this user's Rebound processes on the host at once; root's to
// everyone's. It also reaches those that start meanwhile, and forgets those that end unheard.
class Round {
 public:
  using Clock = std::chrono::steady_clock;

  struct Answer {
    pid_t pid;
    protocol::command::Words reply;  // Empty while it is awaited.
    std::string obstacle;            // Why it has not been asked yet.
  };

  explicit Round(const protocol::command::Words& request);

  // True once all have replied. False at the deadline, or once `interrupt` can be read.
  bool run_until(Clock::time_point deadline, int interrupt);

  // In the order of the processes' ids.
  std::vector<Answer> answers() const;

 private:
  struct Call : Answer {
    Descriptor socket;
    std::optional<uid_t> owner;
    bool as_owner = false;
    bool ignored = false;  // It is another user's, or has ended.

    bool awaited() const { return !ignored && reply.empty(); }
  };

  void scan();
  void place(const Desk& desk, Call& call) const;
  static void hear(Call& call);
  bool listen_until(Clock::time_point deadline, int interrupt);
  bool complete() const;

  const std::string request_;
  std::map<std::pair<ino_t, std::string>, Call> calls_;  // By the desk's network and name.
};

}  // namespace rebound::cli
