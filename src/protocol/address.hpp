#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "protocol/frame.hpp"

// What programs pass around for Rebound. Nothing that a reset changes is needed from any of it.
namespace rebound::protocol {

using Ip = std::array<uint8_t, 16>;  // IPv6, or IPv4 mapped into it. All zero means none.

constexpr bool is_ipv4(const Ip& ip) {
  constexpr std::array<uint8_t, 12> kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  for (size_t i = 0; i < kMapped.size(); ++i) {
    if (ip[i] != kMapped[i]) return false;
  }
  return true;
}

constexpr bool is_link_local(const Ip& ip) {
  return ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80;
}

enum class Fabric : uint8_t { kInfiniBand, kRoceV1, kRoceV2 };

// UCT's device address. It only tells UCP who is in reach: a link goes to the port that the
// handshake names, which may be on another device.
struct PortAddress {
  Ip gid;
  uint16_t lid;
  Fabric fabric;
  uint8_t mtu;  // As enum ibv_mtu.
  // It stands for an IP interface, for client-server set-up. Aliases reach only one another, so
  // that none is paired with a real port as an extra rail.
  uint32_t alias;

  constexpr bool reaches(const PortAddress& far) const {
    if (fabric != far.fabric || alias != far.alias) return false;
    if (fabric != Fabric::kInfiniBand) return is_ipv4(gid) == is_ipv4(far.gid);
    for (size_t i = 0; i < 8; ++i) {
      if (gid[i] != far.gid[i]) return false;  // Another InfiniBand subnet.
    }
    return true;
  }
};
static_assert(sizeof(PortAddress) == 24, "UCP allows 31 bytes");

// UCT's interface address: where handshakes go.
struct InterfaceAddress {
  uint64_t token;           // Random. It names the interface, and knowing it is the right to call.
  std::array<Ip, 2> hosts;  // The home rail's, and another's if it has any.
  uint16_t port;
  std::array<uint8_t, 6> reserved;

  constexpr bool callable() const { return token != 0 && port != 0 && hosts[0] != Ip{}; }
};
static_assert(sizeof(InterfaceAddress) == 48, "UCP allows 63 bytes");

// A packed key. Hardware keys are reused, so the hint holds only within its epoch; epochs differ
// between devices too, so the same key serves whichever device a link ends on.
struct Key {
  uint64_t region;
  uint32_t epoch;  // Zero: no hint.
  uint32_t rkey;
};

// These take the bytes as a program passed them, and are empty for what Rebound never packs.

inline std::optional<InterfaceAddress> read_interface_address(const void* packed) {
  const auto address = load<InterfaceAddress>(packed);
  return address.callable() ? std::optional(address) : std::nullopt;
}

inline std::optional<Key> read_key(const void* packed) {
  const auto key = load<Key>(packed);
  return key.region != 0 ? std::optional(key) : std::nullopt;
}

}  // namespace rebound::protocol
