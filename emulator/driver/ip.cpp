#include "driver/ip.hpp"

#include <netinet/in.h>

#include <bit>
#include <cstring>

#include "nic/fabric.hpp"

namespace hns_emu {
namespace {

/// Loopback has one IPv6 address, and more need privileges. So 127.0.1.N, which an IPv6 socket can
/// use too, stands in for a device's own.
Gid stand_in(uint8_t host) {
  return ipv4_gid(127, 0, 1, host);
}

template <class Address>
bool read_as(sa_family_t family, const sockaddr* address, socklen_t size, Address& result) {
  if (address == nullptr || size < sizeof result || address->sa_family != family) return false;
  std::memcpy(&result, address, sizeof result);
  return true;
}

Gid host_of(const sockaddr* address, socklen_t size) {
  if (sockaddr_in v4{}; read_as(AF_INET, address, size, v4)) {
    const auto [a, b, c, d] = std::bit_cast<std::array<uint8_t, 4>>(v4.sin_addr);
    return ipv4_gid(a, b, c, d);
  }
  sockaddr_in6 v6{};
  if (!read_as(AF_INET6, address, size, v6)) return kNoGid;
  const auto gid = std::bit_cast<Gid>(v6.sin6_addr);
  return gid == stand_in(gid.back()) ? Addresses::of(gid.back()).ipv6 : gid;
}

/// TCP needs both directions, so a black hole is enough.
bool is_cut_off(const Gid& host) {
  const Device* device = find_device(host);
  if (device == nullptr) return false;
  const Stage stage = device->stage();
  const Wire::Mode mode = fabric().wire.mode;
  const bool loses_packets = device == &fabric().devices[fabric().wire.device] &&
                             (mode == Wire::Mode::kSevered || mode == Wire::Mode::kOneWay);
  return (stage != Stage::kUp && stage != Stage::kFailing) || loses_packets ||
         device->has_no_carrier || device->gids.load().is_removed;
}

}  // namespace

int on_loopback(int (*call)(int, const sockaddr*, socklen_t), int fd, const sockaddr* address,
                socklen_t size) {
  sockaddr_in6 moved{};
  if (!read_as(AF_INET6, address, size, moved)) return call(fd, address, size);
  const auto gid = std::bit_cast<Gid>(moved.sin6_addr);
  if (gid != Addresses::of(gid.back()).ipv6) return call(fd, address, size);
  moved.sin6_addr = std::bit_cast<in6_addr>(stand_in(gid.back()));
  return call(fd, reinterpret_cast<const sockaddr*>(&moved), sizeof moved);
}

void silence_if_cut_off(int fd, const sockaddr* far, socklen_t size) {
  if (detail::mapped_fabric == nullptr || !fabric().cuts_ip) return;
  sockaddr_in6 own{};
  socklen_t own_size = sizeof own;
  auto* near = reinterpret_cast<sockaddr*>(&own);
  if (getsockname(fd, near, &own_size) != 0) return;
  if (!is_cut_off(host_of(far, size)) && !is_cut_off(host_of(near, own_size))) return;
  // No answer has so long to live, be it an acceptance or a refusal.
  const int ttl = 255;
  setsockopt(fd, IPPROTO_IP, IP_MINTTL, &ttl, sizeof ttl);
}

}  // namespace hns_emu
