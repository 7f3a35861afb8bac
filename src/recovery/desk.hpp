#pragma once

#include <list>
#include <optional>

#include "protocol/command.hpp"
#include "recovery/poller.hpp"

namespace rebound::recovery {

// The process's command socket, for its owner and root. Once made, it is the background thread's.
class Desk {
 public:
  using Words = protocol::command::Words;
  // Asked at each step, until it gives the reply.
  using Outcome = std::function<std::optional<Words>(Time now)>;
  // Carries out a request, even one whose caller has left. It may throw.
  using Clerk = std::function<Outcome(const Words& request)>;

  static constexpr size_t kMaxCallers = 16;

  static Outcome at_once(Words reply) {
    return [words = std::move(reply)](Time) { return words; };
  }

  Desk(Poller& poller, Clerk clerk);

  // Returns when to call it again at the latest.
  Time step(Time now);

 private:
  struct Caller {
    transport::Fd socket;
    std::optional<Poller::Watch> watch;
    Outcome outcome;  // Empty until its request has come.
  };

  void accept_callers();
  void admit(transport::Fd socket);
  void listen_to(std::list<Caller>::iterator caller);

  Poller& poller_;
  const Clerk clerk_;
  const uid_t owner_ = geteuid();
  const transport::Fd socket_;
  Poller::Watch watch_;
  Time accept_at_ = kNever;
  std::list<Caller> callers_;  // Oldest first.
};

}  // namespace rebound::recovery
