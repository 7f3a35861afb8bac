#include "recovery/log.hpp"

#include <atomic>
#include <cstdio>

#include "transport/handles.hpp"

namespace rebound::recovery {

void warn(const std::string& text) {
  REBOUND_LOG(WARN, text);
  std::fflush(stdout);  // UCX logs there, and a pipe would show the line only much later.
}

std::string as_obstacle(const std::exception& error) {
  static std::atomic<int> last_warned = 0;
  const auto* limit = dynamic_cast<const transport::LimitError*>(&error);
  if (limit && last_warned.exchange(limit->code().value()) != limit->code().value()) {
    warn(std::string(error.what()) + "; trying again until the recovery time-out");
  }
  return error.what();
}

}  // namespace rebound::recovery
