#pragma once

#include <ucs/debug/log_def.h>

#include <string>

// Logs a std::string through UCX, which builds it only if the level is on.
#define REBOUND_LOG(level, text) \
  ucs_log(UCS_LOG_LEVEL_##level, "rebound: %s", std::string(text).c_str())
