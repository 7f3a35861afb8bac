// Starts commands. Both ways throw StartError if that fails.
#pragma once

#include <csignal>
#include <string>
#include <vector>

namespace rebound::cli {

// From construction on, the signals that a job may be sent are held for the child, so that none
// can end this process before it has cleaned up.
class Supervisor {
 public:
  Supervisor();

  // Runs `command` to its end, passing signals on. Returns its status as a shell would.
  int run(const std::vector<std::string>& command) const;

 private:
  pid_t start(const std::vector<std::string>& command) const;

  sigset_t held_{};
  sigset_t inherited_mask_{};
};

[[noreturn]] void replace_process(const std::string& program,
                                  const std::vector<std::string>& command);

}  // namespace rebound::cli
