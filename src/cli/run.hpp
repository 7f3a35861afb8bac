#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rebound::cli {

struct RunOptions {
  bool nic_only = false;
  std::optional<std::string> report;
  std::vector<std::string> command;
};

// `rebound run`. Returns the command's exit status.
int run(const RunOptions& options);

}  // namespace rebound::cli
