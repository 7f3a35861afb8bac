#pragma once

#include <algorithm>
#include <cstdint>

namespace rebound::protocol {

// Bytes of the peer's address space, or link numbers. The default is empty.
struct Range {
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;

  bool operator==(const Range&) const = default;
  bool contains(uint64_t value) const { return begin <= value && value < end; }
  bool overlaps(const Range& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
  void cover(const Range& other) {
    *this = {std::min(begin, other.begin), std::max(end, other.end)};
  }
};

}  // namespace rebound::protocol
