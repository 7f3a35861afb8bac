#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// The process's address space, as the kernel lists it. Too slow for any but rare events.
namespace rebound::transport {

struct Area {
  uintptr_t begin;
  uintptr_t end;
  bool writable;
  std::string path;
};

// In rising order. Empty if the list cannot be read.
std::vector<Area> list_areas();

// Whether any of the range is unmapped.
bool has_hole(void* address, size_t length);
// Whether the CPU can store to all of the range.
bool is_writable(const void* address, size_t length);

}  // namespace rebound::transport
