#pragma once

#include <cstddef>
#include <string>

// The limits that the kernel sets on a process, so that an error can name the one that was met.
namespace rebound::transport {

// Whether the kernel would refuse to pin this much more.
bool passes_locked_memory_limit(size_t length);
std::string locked_memory_limit();

// Names the limit that may be behind an error number, if any.
std::string limit_behind(int error);

}  // namespace rebound::transport
