// A port's GID table, and the addresses that packets carry.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace hns_emu {

using Gid = std::array<uint8_t, 16>;

inline constexpr Gid kNoGid{};

enum class Roce : uint8_t { kV1, kV2 };

/// The headers of a packet, in the code that a datagram's CQE has for them.
enum class Network : uint8_t { kRoceV1, kIpv6, kIpv4 };

/// An IPv4 address, mapped into IPv6.
constexpr Gid ipv4_gid(uint8_t a, uint8_t b, uint8_t c, uint8_t d) {
  return {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d};
}

/// Each request compares several GIDs, for which std::array would call memcmp.
inline unsigned __int128 bits_of(const Gid& gid) {
  return std::bit_cast<unsigned __int128>(gid);
}

inline bool is_ipv4(const Gid& gid) {
  return bits_of(gid) << 32 == bits_of(ipv4_gid(0, 0, 0, 0)) << 32;
}

/// As the kernel fills a table: each address for RoCE v1 and then v2, in a pair of entries.
inline constexpr uint32_t kGidTableLength = 8;

constexpr Roce version_at(uint32_t gid_index) {
  return gid_index % 2 == 0 ? Roce::kV1 : Roce::kV2;
}

/// Where the two global addresses are in a table. The link-local one keeps the first pair.
struct alignas(2) GidLayout {
  uint8_t turn;
  bool is_removed;

  GidLayout removed() const { return {turn, true}; }
  /// The IPv6 address takes the place of the IPv4 one, which goes to the pair that was free.
  GidLayout moved() const { return {static_cast<uint8_t>((turn + 1) % 3), false}; }
};

struct Addresses {
  /// `host` counts devices from 1. The IPv6 prefix is the one reserved for documentation.
  static constexpr Addresses of(uint8_t host) {
    return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0xff, 0xfe, 0, 0, host},
            ipv4_gid(127, 0, 0, host),
            {0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}};
  }

  const Gid& at(uint32_t gid_index, GidLayout layout) const {
    const uint32_t pair = gid_index / 2;
    if (pair == 0) return link_local;
    if (gid_index >= kGidTableLength || layout.is_removed) return kNoGid;
    const uint32_t place = (pair - 1 + layout.turn) % 3;
    return place == 0 ? ipv4 : place == 1 ? ipv6 : kNoGid;
  }
  bool has(const Gid& gid) const {
    return bits_of(gid) == bits_of(ipv4) || gid == ipv6 || gid == link_local;
  }

  Gid link_local;
  Gid ipv4;
  Gid ipv6;
};

/// One end of a packet's way.
struct Endpoint {
  Gid gid;
  Roce version;
  uint32_t qp_number;

  Network network() const {
    if (version == Roce::kV1) return Network::kRoceV1;
    return is_ipv4(gid) ? Network::kIpv4 : Network::kIpv6;
  }
  /// Whether both have an address, of the same RoCE version and family.
  bool speaks_with(const Endpoint& other) const {
    return version == other.version && is_ipv4(gid) == is_ipv4(other.gid) && bits_of(gid) != 0 &&
           bits_of(other.gid) != 0;
  }
  bool operator==(const Endpoint& other) const {
    return bits_of(gid) == bits_of(other.gid) && version == other.version &&
           qp_number == other.qp_number;
  }
};

}  // namespace hns_emu
