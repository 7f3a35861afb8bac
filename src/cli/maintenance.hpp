#pragma once

#include <optional>
#include <string>

namespace rebound::cli {

struct MaintenanceOptions {
  std::string verb;  // kPause or kResume.
  std::string device;
  std::optional<double> timeout;  // In seconds.
};

// `rebound pause` and `rebound resume`. Returns the exit status.
int maintain(const MaintenanceOptions& options);

}  // namespace rebound::cli
