// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nic/model.hpp"

namespace hns_emu {

/// The status of hns-emu's own failures, as in env(1) and timeout(1).
inline constexpr int kOwnFailure = 125;
/// The status of a run in which a watcher saw an offence.
inline constexpr int kOffended = 123;

struct Options {
  uint32_t devices = 1;
  Model model{};
  std::vector<std::string> faults;
  std::string target;  // empty for any
  uint32_t every_ms = 1000;
  uint32_t down_ms = 100;
  uint32_t window_ms = 20;
  bool cuts_ip = false;
  uint64_t count = UINT64_MAX;
  uint64_t seed = 1;
  std::string log;
  std::string counts;
  uint32_t tolerated = 0;  // a bit for each Offence
  std::vector<std::string> command;

  // In place of a command.
  std::string strike;
  bool hurry = false;
  bool await_calm = false;
};

/// Says why `value` is not one of `words`, or returns nothing if it is.
std::string check_choice(const std::string& value, const std::vector<std::string>& words);

/// Returns an exit status, with the help or the error printed, if there is nothing to run.
std::optional<int> parse_options(int argc, char** argv, Options& options);

}  // namespace hns_emu
