#pragma once

#include <array>
#include <cstdint>

#include "protocol/address.hpp"
#include "protocol/range.hpp"

namespace rebound::protocol {

inline constexpr size_t kMaxRails = 4;

enum class Health : uint8_t {
  kSteady,
  kFresh,  // It works, but has not done so for long.
  kDown,
  kPaused,
};

// A rail as peers know it.
struct RailState {
  PortAddress port;
  Ip host;         // Where it takes calls.
  uint8_t prefix;  // Leading bits of the GID that its subnet shares. Zero if that is not known.
  Health health;
  std::array<uint8_t, 6> reserved;

  bool usable() const { return health <= Health::kFresh; }
};

// What one side of a channel tells the other, so that both choose the same pair of rails.
struct Standing {
  uint64_t version;  // Rises when anything below `heard` changes. Greetings can pass each other.
  uint64_t heard;    // The hearer's version, as far as the sender knows it.
  Range unfenced;  // Around the sender's links that are set aside: their NIC may still be at work.
  // Numbers each pair's last failure that had no known cause, by the sender's rail and then the
  // hearer's. It counts only if it is above `pardon`. Both only rise, so the two sides can merge
  // them.
  std::array<std::array<uint64_t, kMaxRails>, kMaxRails> failed;
  uint64_t pardon;
  uint64_t count;  // Of rails. Zero: there is no standing.
  std::array<RailState, kMaxRails> rails;
};

}  // namespace rebound::protocol
