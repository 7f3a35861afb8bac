#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <vector>

#include "protocol/frame.hpp"

namespace rebound::fuzz {

using protocol::Bytes;
using Octets = std::vector<std::byte>;

// libFuzzer saves the input that led to an abort.
inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "violated: %s\n", property);
  std::abort();
}

// `run` fails unless a fuzzer prints every outcome that its source names.
inline void reached(const char* outcome) {
  static std::set<const char*> seen;
  if (seen.insert(outcome).second) std::fprintf(stderr, "reached: %s\n", outcome);
}

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline void append(Octets& to, Bytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

// The fuzzer's bytes, as a series of choices. Zeros choose what an honest peer would send, so any
// input is a valid conversation with some damage, or raw bytes.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(std::as_bytes(std::span(data, size))) {}

  bool empty() const { return rest_.empty(); }

  Bytes bytes(size_t most) {
    const Bytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  template <class T>
  T any() {
    T value{};
    const Bytes taken = bytes(sizeof value);
    std::copy(taken.begin(), taken.end(), reinterpret_cast<std::byte*>(&value));
    return value;
  }

  size_t below(size_t limit) { return (limit <= 256 ? any<uint8_t>() : any<uint16_t>()) % limit; }
  bool one_in(size_t count) { return below(count) == count - 1; }

  // Mostly `honest`, sometimes a near miss, and sometimes anything.
  template <class T>
  T around(T honest) {
    const size_t choice = below(32);
    if (choice < 29) return honest;
    return choice < 31 ? static_cast<T>(honest + below(17) - 8) : any<T>();
  }

  // Mostly leaves it alone. It never grows past `most`.
  void damage(Octets& bytes, size_t most) {
    while (one_in(8)) {
      if (bytes.empty() || one_in(4)) {
        bytes.resize(
            std::min(most, around(bytes.size() + 8 - std::min(bytes.size() + 8, below(17)))));
      } else {
        bytes[below(bytes.size())] = any<std::byte>();
      }
    }
  }

 private:
  Bytes rest_;
};

// Each fuzzer defines it.
void test(Input& input);

}  // namespace rebound::fuzz
