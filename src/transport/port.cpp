#include "transport/port.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace rebound::transport {
namespace {

using protocol::Fabric;

ibv_port_attr query_port(ibv_context& context, uint8_t number) {
  ibv_port_attr attributes{};
  check(ibv_query_port(&context, number, &attributes), "ibv_query_port");
  return attributes;
}

std::optional<Route> read_gid(ibv_context& context, uint8_t port, const ibv_port_attr& attributes,
                              int index, const Path& path) {
  ibv_gid_entry entry{};
  if (ibv_query_gid_ex(&context, port, index, &entry, 0) != 0) return std::nullopt;
  Route route{port, static_cast<uint8_t>(index), 0, {}, path};
  std::memcpy(route.address.gid.data(), entry.gid.raw, sizeof entry.gid.raw);
  route.address.lid = attributes.lid;
  route.address.mtu = std::min<uint8_t>(attributes.active_mtu, path.max_mtu);
  route.address.fabric = entry.gid_type == IBV_GID_TYPE_ROCE_V2   ? Fabric::kRoceV2
                         : entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? Fabric::kRoceV1
                                                                  : Fabric::kInfiniBand;
  return route;
}

// An address handle holds the index in one byte.
int gid_count(const ibv_port_attr& attributes) {
  return std::min(attributes.gid_tbl_len, 256);
}

// As stock UCX: RoCE v2 before v1, IPv4 before IPv6. A link-local GID comes last, since handshakes
// need an address that routes.
int merit(const protocol::PortAddress& address) {
  return (protocol::is_link_local(address.gid) ? 0 : 4) +
         (address.fabric == Fabric::kRoceV2 ? 2 : 0) + (protocol::is_ipv4(address.gid) ? 1 : 0);
}

// Both fields have one bit set, whose position picks the value.
double bandwidth(const ibv_port_attr& attributes) {
  constexpr std::array kLanes{1, 4, 8, 12, 2};
  constexpr std::array kGigabits{2, 4, 8, 10, 14, 25, 50, 100};
  const size_t width = std::countr_zero(attributes.active_width);
  const size_t speed = std::countr_zero(attributes.active_speed);
  return (width < kLanes.size() ? kLanes[width] : 1) *
         (speed < kGigabits.size() ? kGigabits[speed] : 2) * 1e9 / 8;
}

std::optional<uint16_t> find_pkey(ibv_context& context, uint8_t port,
                                  const ibv_port_attr& attributes, const Path& path) {
  if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) return 0;
  std::vector<uint16_t> table(attributes.pkey_tbl_len);
  for (size_t index = 0; index < table.size(); ++index) {
    check(ibv_query_pkey(&context, port, static_cast<int>(index), &table[index]), "ibv_query_pkey");
    table[index] = be16toh(table[index]);
  }
  return choose_pkey(table, path.pkey);
}

}  // namespace

std::optional<uint16_t> choose_pkey(std::span<const uint16_t> table,
                                    std::optional<uint16_t> wanted) {
  constexpr uint16_t kFullMember = 0x8000;
  std::optional<uint16_t> limited;
  for (size_t index = 0; index < table.size(); ++index) {
    const auto partition = static_cast<uint16_t>(table[index] & ~kFullMember);
    if (partition == 0 || partition != wanted.value_or(partition)) continue;
    if ((table[index] & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  return limited;
}

ibv_ah_attr address_vector(const Route& route, const protocol::PortAddress& far) {
  ibv_ah_attr vector{.dlid = far.lid, .sl = route.path.service_level, .port_num = route.port};
  if (far.fabric == Fabric::kInfiniBand) return vector;
  vector.is_global = 1;
  std::memcpy(vector.grh.dgid.raw, far.gid.data(), far.gid.size());
  vector.grh.sgid_index = route.gid_index;
  vector.grh.hop_limit = route.path.hop_limit;
  // Sites make their lossless class match what stock UCX sends by default.
  vector.grh.traffic_class =
      route.path.traffic_class.value_or(far.fabric == Fabric::kRoceV2 ? 106 : 0);
  return vector;
}

DeviceList list_devices() {
  return DeviceList(checked(ibv_get_device_list(nullptr), "ibv_get_device_list"));
}

ibv_device* find_device(const DeviceList& list, uint64_t guid) {
  for (size_t i = 0; list[i]; ++i) {
    if (ibv_get_device_guid(list[i]) == guid) return list[i];
  }
  return nullptr;
}

DeviceInfo describe(ibv_device& device, const Path& path) {
  const Context context = open_device(device);
  ibv_device_attr limits{};
  check(ibv_query_device(context.get(), &limits), "ibv_query_device");
  DeviceInfo info{device.name,
                  ibv_get_device_guid(&device),
                  std::clamp<size_t>(limits.max_sge, 1, kMaxSegments),
                  std::clamp<size_t>(std::min(limits.max_sge, limits.max_sge_rd), 1, kMaxSegments),
                  {}};
  for (int number = 1; number <= limits.phys_port_cnt; ++number) {
    const auto port = static_cast<uint8_t>(number);
    const ibv_port_attr attributes = query_port(*context, port);
    if (attributes.state != IBV_PORT_ACTIVE) continue;
    std::optional<Route> best;
    for (int index = 0; index < gid_count(attributes); ++index) {
      if (path.gid_index && index != *path.gid_index) continue;
      const auto route = read_gid(*context, port, attributes, index, path);
      if (route && (!best || merit(route->address) > merit(best->address))) best = route;
    }
    // A reset may have taken part of the table away meanwhile, and left only a poor choice.
    if (query_port(*context, port).state != IBV_PORT_ACTIVE) continue;
    if (!best || !find_pkey(*context, port, attributes, path)) continue;
    const std::string name = info.name + ':' + std::to_string(number);
    info.ports.push_back(
        {name, name, port, best->address, bandwidth(attributes), attributes.max_msg_sz, path});
  }
  return info;
}

Route find_route(ibv_context& context, const Port& port) {
  const ibv_port_attr attributes = query_port(context, port.number);
  if (attributes.state != IBV_PORT_ACTIVE) throw_error(ENETDOWN, "the port");
  for (int index = 0; index < gid_count(attributes); ++index) {
    auto route = read_gid(context, port.number, attributes, index, port.path);
    if (route && route->address.gid == port.address.gid &&
        route->address.fabric == port.address.fabric) {
      const std::optional<uint16_t> pkey = find_pkey(context, port.number, attributes, port.path);
      if (!pkey) throw_error(ENOENT, "the port's P_Key");
      route->pkey_index = *pkey;
      return *route;
    }
  }
  throw_error(EADDRNOTAVAIL, "the port's GID");
}

}  // namespace rebound::transport
