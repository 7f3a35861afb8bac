#pragma once

#include <ucs/debug/log_def.h>

#include <exception>
#include <string>

// Logs a std::string through UCX, which builds it only if the level is on.
#define REBOUND_LOG(level, text) \
  ucs_log(UCS_LOG_LEVEL_##level, "rebound: %s", std::string(text).c_str())

namespace rebound::recovery {

// Logs a warning that somebody is waiting to see.
void warn(const std::string& text);

// Describes a failure that will be retried. Waiting seldom lifts a limit, so that is logged at
// once.
std::string as_obstacle(const std::exception& error);

}  // namespace rebound::recovery
