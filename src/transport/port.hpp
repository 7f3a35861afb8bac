#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/address.hpp"
#include "transport/handles.hpp"

namespace rebound::transport {

inline constexpr size_t kMaxSegments = 4;  // In one transfer, on any device.

// A port as it was at start-up. UCX's queries are answered from this, also during an outage.
struct Port {
  std::string name;  // As in UCX_NET_DEVICES: "hns_0:1".
  uint8_t number;
  protocol::PortAddress address;
  double bandwidth;  // Bytes a second.
  size_t max_transfer;
};

// A device by what outlasts a reset. It may come back under another name.
struct DeviceInfo {
  std::string name;
  uint64_t guid;
  size_t max_segments;
  size_t max_read_segments;
  std::vector<Port> ports;  // Those that are up and have an address.
};

// A port as it is now.
struct Route {
  uint8_t port;
  uint8_t gid_index;
  protocol::PortAddress address;
};

// Null unless a device with this GUID is listed.
ibv_device* find_device(const DeviceList& list, uint64_t guid);
DeviceList list_devices();

// Opens the device just to look at it.
DeviceInfo describe(ibv_device& device);

// Finds the port's GID by value, as a reset can move it. Throws until the port can carry traffic.
Route find_route(ibv_context& context, const Port& port);

}  // namespace rebound::transport
