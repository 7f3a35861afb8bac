// Finds Rebound's own files, relative to the running program. Each call throws if its file is
// missing, or has a path that cannot be handed on.
#pragma once

#include <string>

namespace rebound::cli {

std::string preload_library();
std::string rank_script();  // Starts rebound-rank.

}  // namespace rebound::cli
