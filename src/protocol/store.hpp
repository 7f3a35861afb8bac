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

  static constexpr Atomic of(Kind kind) {
    const auto bits =
        static_cast<uint8_t>(static_cast<int>(kind) - static_cast<int>(Kind::kAtomic));
    return {static_cast<Op>(bits >> 2), (bits & 2) != 0, (bits & 1) != 0};
  }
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
  Kind kind;
  Bytes data;

  // Empty if the record is malformed, or an atomic is misaligned.
  static std::optional<Store> parse(Kind kind, Bytes body);
  // For a record that has been parsed before.
  static Store read(Kind kind, Bytes body) {
    return {load<Target>(body.data()), kind, body.subspan(sizeof(Target))};
  }

  bool is_atomic() const { return kind != Kind::kPut; }
  bool fetches() const { return is_atomic() && Atomic::of(kind).fetch; }
  size_t length() const { return is_atomic() ? Atomic::of(kind).width() : data.size(); }

  // The caller has checked the target. Returns an atomic's old value.
  uint64_t execute() const;
};

inline std::optional<Store> Store::parse(Kind kind, Bytes body) {
  if (body.size() < sizeof(Target)) return std::nullopt;
  const Store store = read(kind, body);
  if (!store.is_atomic()) return store;
  const Atomic atomic = Atomic::of(kind);
  const bool sound = kind >= Kind::kAtomic && atomic.op <= Atomic::Op::kCompareSwap &&
                     store.data.size() == atomic.operand_bytes() &&
                     (store.target.address & (atomic.width() - 1)) == 0;
  return sound ? std::optional(store) : std::nullopt;
}

}  // namespace rebound::protocol
