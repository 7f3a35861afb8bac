// Running COMMAND.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

namespace hns_emu {

class Process {
 public:
  /// Takes over the signals, and sets the environment that puts a program on the emulator whose
  /// files are in `folder`. Must come before any thread is started.
  explicit Process(const std::filesystem::path& folder);

  /// Runs the command, passing signals on to it. Returns its status as a shell would.
  int run(std::vector<std::string> command);

 private:
  int wait_for(pid_t child);

  sigset_t handled_{};
  sigset_t original_mask_{};
};

}  // namespace hns_emu
