#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocol/address.hpp"
#include "transport/handles.hpp"

namespace rebound::transport {

inline constexpr size_t kMaxSegments = 4;  // In one transfer, on any device.

// How a site wants its links to cross the fabric. Times and the MTU are in verbs' encodings.
struct Path {
  std::optional<uint8_t> gid_index;  // At start-up. After that the GID is found by value.
  std::optional<uint8_t> traffic_class;
  std::optional<uint16_t> pkey;
  uint8_t service_level = 0;
  uint8_t hop_limit = 255;
  uint8_t max_mtu = IBV_MTU_4096;
  uint8_t ack_timeout = 14;
  uint8_t retries = 7;
  uint8_t rnr_timer = 12;
};

// A port as it was at start-up. UCX's queries are answered from this, also during an outage.
struct Port {
  std::string name;      // "hns_0:1"
  std::string resource;  // What UCX lists it as: its name, or that of an IP interface.
  uint8_t number;
  protocol::PortAddress address;
  double bandwidth;  // Bytes a second.
  size_t max_transfer;
  Path path;
  protocol::Ip control_host{};  // Where its interfaces take calls.
  uint8_t prefix = 0;           // Of its GID's subnet, if that is known.
};

// A device by what outlasts a reset. It may come back under another name.
struct DeviceInfo {
  std::string name;
  uint64_t guid;
  size_t max_segments;
  size_t max_read_segments;
  std::vector<Port> ports;  // Those that are up, and have the wanted GID and partition.
};

// A port as it is now.
struct Route {
  uint8_t port;
  uint8_t gid_index;
  uint16_t pkey_index;
  protocol::PortAddress address;
  Path path;
};

// The address vector from `route` to a far port.
ibv_ah_attr address_vector(const Route& route, const protocol::PortAddress& far);

// The wanted partition's place in a P_Key table, or else any's. Full membership comes first.
std::optional<uint16_t> choose_pkey(std::span<const uint16_t> table,
                                    std::optional<uint16_t> wanted);

// Null unless a device with this GUID is listed.
ibv_device* find_device(const DeviceList& list, uint64_t guid);
DeviceList list_devices();

// Opens the device just to look at it.
DeviceInfo describe(ibv_device& device, const Path& path);

// Finds the port's GID by value, as a reset can move it. Throws until the port can carry traffic.
Route find_route(ibv_context& context, const Port& port);

}  // namespace rebound::transport
