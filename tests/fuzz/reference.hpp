#pragma once

#include <array>
#include <optional>

#include "input.hpp"

// What a frame means, worked out from the wire format alone, to judge the product's parser by.
namespace rebound::fuzz::reference {

struct Record {
  unsigned kind;
  Bytes body;
};

enum Class { kMessage, kStore, kReply, kOther };

inline constexpr unsigned kPut = 32;
inline constexpr unsigned kFirstPacked = 34;
inline constexpr unsigned kFirstAtomic = 64;

inline Class class_of_record(unsigned kind) {
  if (kind < kPut) return kMessage;
  if (kind == kPut || kind >= kFirstAtomic) return kStore;
  return kind == kPut + 1 ? kReply : kOther;
}

inline bool packed(unsigned kind) {
  return kind >= kFirstPacked && kind < kFirstPacked + kOther;
}

inline Class class_of_frame(unsigned kind) {
  return packed(kind) ? static_cast<Class>(kind - kFirstPacked) : class_of_record(kind);
}

inline uint64_t number(Bytes bytes, size_t offset, size_t width) {
  uint64_t value = 0;
  while (width-- > 0) value = value << 8 | std::to_integer<uint64_t>(bytes[offset + width]);
  return value;
}

// Empty if the frame is malformed.
inline std::optional<std::vector<Record>> records(unsigned kind, Bytes body) {
  if (!packed(kind)) return {{{kind, body}}};
  std::vector<Record> found;
  size_t at = 0;
  while (at + 4 <= body.size()) {
    const size_t length = number(body, at, 2);
    const auto inner = static_cast<unsigned>(number(body, at + 2, 1));
    if (at + 4 + length > body.size() || class_of_record(inner) != class_of_frame(kind)) return {};
    found.push_back({inner, body.subspan(at + 4, length)});
    at += 4 + (length + 3) / 4 * 4;
  }
  if (at != body.size()) return {};
  return found;
}

struct Window {
  uint64_t id;
  uint64_t begin;
  uint64_t end;
  bool put;
  bool atomic;
};

// A copy of the memory at `base`, and the regions in it.
struct Memory {
  uint64_t base;
  Octets bytes;
  std::vector<Window> windows;

  // False if the record may not be executed. `fetched` is set by an atomic that fetches.
  bool execute(const Record& record, std::optional<uint64_t>& fetched) {
    if (record.body.size() < 16) return false;
    const uint64_t address = number(record.body, 8, 8);
    const Bytes data = record.body.subspan(16);
    const bool atomic = record.kind != kPut;
    const size_t length = !atomic ? data.size() : (record.kind & 2) != 0 ? 8 : 4;
    const auto covers = [&](const Window& window) {
      return window.id == number(record.body, 0, 8) && (atomic ? window.atomic : window.put) &&
             address >= window.begin && __uint128_t{address} + length <= window.end;
    };
    if (std::none_of(windows.begin(), windows.end(), covers)) return false;
    std::byte* const at = bytes.data() + (address - base);
    if (!atomic) {
      std::copy(data.begin(), data.end(), at);
      return true;
    }

    const unsigned op = (record.kind - kFirstAtomic) / 4;
    if (op > 5 || data.size() != (op == 5 ? 16U : 8U) || address % length != 0) return false;
    const uint64_t old = number(bytes, address - base, length);
    const uint64_t value = number(data, 0, length);
    const uint64_t swapped = op == 5 && old != number(data, 8, length) ? old : value;
    const std::array results{old + value, old & value, old | value, old ^ value, value, swapped};
    std::copy_n(bytes_of(results.at(op)).begin(), length, at);
    if ((record.kind & 1) != 0) fetched = old;
    return true;
  }
};

}  // namespace rebound::fuzz::reference
