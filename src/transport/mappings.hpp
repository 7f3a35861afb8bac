#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

// The process's address space. Too slow for any but rare events.
namespace rebound::transport {

struct Area {
  uintptr_t begin;
  uintptr_t end;
  std::string_view path;  // Until the next area is read.
};

// Reads the areas in rising order. It uses no heap and takes no lock, so a forked child may use it.
class Areas {
 public:
  Areas();
  Areas(const Areas&) = delete;
  Areas& operator=(const Areas&) = delete;
  ~Areas();

  std::optional<Area> next();

 private:
  int fd_;
  std::array<char, 8192> text_;  // Holds a line with the longest path.
  std::string_view unread_;
};

// Whether any of the range is unmapped.
bool has_hole(void* address, size_t length);
// Whether the CPU can store to all of the range.
bool is_writable(void* address, size_t length);

}  // namespace rebound::transport
