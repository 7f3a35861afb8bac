#pragma once

#include <cstdint>
#include <optional>

#include "protocol/frame.hpp"

namespace rebound::protocol {

struct Atomic {
  enum class Op : uint8_t { kAdd, kAnd, kOr, kXor, kSwap, kCompareSwap };

  Op op;
  bool wide;  // 64 bits, not 32.
  bool fetch;

  constexpr Kind kind() const {
    return static_cast<Kind>(static_cast<int>(Kind::kAtomic) | static_cast<int>(op) << 2 |
                             int{wide} << 1 | int{fetch});
  }
  constexpr size_t width() const { return wide ? 8 : 4; }
  // Each operand takes 8 bytes: the value, then what a compare-and-swap expects.
  constexpr size_t operand_bytes() const { return op == Op::kCompareSwap ? 16 : 8; }
};

// A put or an atomic, as the target's CPU executes it.
struct Store {
  Target target;
  std::optional<Atomic> atomic;
  Bytes data;

  // Empty if the record is malformed, or an atomic is misaligned.
  static std::optional<Store> parse(Kind kind, Bytes body);

  size_t length() const { return atomic ? atomic->width() : data.size(); }

  // The caller has checked the target. Returns an atomic's old value.
  uint64_t execute() const;
};

inline std::optional<Store> Store::parse(Kind kind, Bytes body) {
  const auto target = protocol::parse<Target>(body);
  if (!target) return std::nullopt;
  const Bytes data = body.subspan(sizeof(Target));
  if (kind == Kind::kPut) return Store{*target, std::nullopt, data};

  const int bits = static_cast<int>(kind) - static_cast<int>(Kind::kAtomic);
  if (bits < 0 || bits >> 2 > static_cast<int>(Atomic::Op::kCompareSwap)) return std::nullopt;
  const Atomic atomic{static_cast<Atomic::Op>(bits >> 2), (bits & 2) != 0, (bits & 1) != 0};
  if (data.size() != atomic.operand_bytes() || target->address % atomic.width() != 0) {
    return std::nullopt;
  }
  return Store{*target, atomic, data};
}

}  // namespace rebound::protocol
