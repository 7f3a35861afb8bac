#include "ucx/discovery.hpp"

#include <net/if.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <thread>

#include "recovery/backoff.hpp"
#include "recovery/log.hpp"
#include "recovery/socket.hpp"
#include "ucx/boundary.hpp"
#include "ucx/settings.hpp"

namespace rebound::ucx {
namespace {

using namespace std::chrono_literals;
using transport::Clock;
using transport::DeviceInfo;

// One look at the host's devices.
struct Survey {
  std::vector<DeviceInfo> devices;
  std::set<uint64_t> resetting;  // GUIDs.
  std::string obstacles;

  void note(const std::string& obstacle) {
    obstacles += (obstacles.empty() ? "" : "; ") + obstacle;
  }
  bool has_device(uint64_t guid) const {
    return std::ranges::any_of(devices, [&](const auto& device) { return device.guid == guid; });
  }
};

template <class Keep>
std::vector<DeviceInfo> with_ports(std::vector<DeviceInfo> devices, Keep keep) {
  for (DeviceInfo& device : devices) {
    std::erase_if(device.ports, [&](const transport::Port& port) { return !keep(port.name); });
  }
  std::erase_if(devices, [](const DeviceInfo& device) { return device.ports.empty(); });
  return devices;
}

std::vector<DeviceInfo> without(const std::vector<DeviceInfo>& devices, const PortNames& names) {
  return with_ports(devices, [&](const auto& port) { return !names.has(port); });
}

bool has_port(const std::vector<DeviceInfo>& devices, const std::string& name) {
  return !with_ports(devices, [&](const auto& port) {
            return PortNames{{name}}.has(port);
          }).empty();
}

// The RDMA ports that UCX_NET_DEVICES names. Empty if it names none, or only excludes.
std::vector<std::string> named_ports(const PortNames& allowed, const PortNames& standby) {
  std::vector<std::string> ports;
  std::ranges::copy_if(allowed.names, std::back_inserter(ports), [&](const std::string& name) {
    return !allowed.negated && name.find(':') != std::string::npos && !standby.has(name);
  });
  return ports;
}

std::string wanted_port(const transport::Path& path) {
  std::string text = "that is up with a GID";
  if (path.gid_index) {
    text += " at index " + std::to_string(*path.gid_index) + ", set by " + names_of("GID_INDEX");
  }
  if (path.pkey) text += ", and on InfiniBand the partition set by " + names_of("PKEY");
  return text;
}

// The address on which a port's interfaces take handshakes. Throws if it has none.
protocol::Ip control_host(const transport::Port& port, const std::string& control_iface) {
  if (!control_iface.empty()) {
    if (const auto host = recovery::address_of(control_iface)) return *host;
    throw Error(UCS_ERR_INVALID_PARAM, "UCX_REBOUND_CONTROL_IFACE names '" + control_iface +
                                           "', which does not exist, is down or has no address");
  }
  if (!protocol::is_link_local(port.address.gid) &&
      port.address.fabric != protocol::Fabric::kInfiniBand) {
    return port.address.gid;
  }
  // The GID is no address to call, but the device's own network interface may have one.
  std::error_code none;
  const std::string device = port.name.substr(0, port.name.rfind(':'));
  for (const auto& entry : std::filesystem::directory_iterator(
           "/sys/class/infiniband/" + device + "/device/net", none)) {
    if (const auto host = recovery::address_of(entry.path().filename())) return *host;
  }
  throw Error(UCS_ERR_NO_DEVICE,
              port.name + " has no IP address for handshakes (set UCX_REBOUND_CONTROL_IFACE)");
}

void look_at(ibv_device& device, const Settings& settings, Survey& survey) {
  try {
    DeviceInfo info = transport::describe(device, settings.path);
    if (info.ports.empty()) survey.note(info.name + " has no port " + wanted_port(settings.path));
    for (transport::Port& port : std::exchange(info.ports, {})) {
      try {
        port.control_host = control_host(port, settings.control_iface);
        port.prefix = recovery::prefix_of(port.address.gid);
        info.ports.push_back(std::move(port));
      } catch (const std::exception& error) {
        survey.note(error.what());
      }
    }
    if (!info.ports.empty()) survey.devices.push_back(std::move(info));
  } catch (const std::system_error& error) {
    const int code = error.code().value();
    if (code == EAGAIN || code == EIO) survey.resetting.insert(ibv_get_device_guid(&device));
    survey.note(std::string(device.name) + ": " + error.what());
  }
}

// With ports named, only their devices and those on standby are of interest.
Survey take_survey(const Settings& settings, const std::vector<std::string>& named) {
  Survey survey;
  try {
    const transport::DeviceList list = transport::list_devices();
    for (size_t i = 0; list[i]; ++i) {
      const std::string prefix = std::string(list[i]->name) + ':';
      const auto on_device = [&](const std::string& port) {
        return (port + ':').starts_with(prefix);
      };
      if (named.empty() || std::ranges::any_of(named, on_device) ||
          std::ranges::any_of(settings.standby.names, on_device)) {
        look_at(*list[i], settings, survey);
      }
    }
    if (!list[0]) survey.note("none is listed");
  } catch (const std::system_error& error) {
    survey.note(error.what());
  }
  return survey;
}

std::vector<DeviceInfo> wait_for_devices(const Settings& settings, const PortNames& allowed) {
  const transport::Duration wait = settings.device_wait;
  const std::vector<std::string> named = named_ports(allowed, settings.standby);

  // Stock UCX's IB module would do this, but is kept from loading.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();

  const auto start = Clock::now();
  auto deadline = start + wait;
  std::set<uint64_t> awaited;
  for (bool warned = false;;) {
    Survey survey = take_survey(settings, named);
    const auto now = Clock::now();
    if (!survey.resetting.empty() && now - start < settings.recovery_timeout)
      deadline = now + wait + 1s;
    awaited.merge(survey.resetting);
    size_t missing = 0;
    for (const std::string& port : named) {
      if (has_port(survey.devices, port)) continue;
      ++missing;
      survey.note("UCX_NET_DEVICES names " + port + ", which is not available");
    }
    const bool listable = !without(survey.devices, settings.standby).empty();
    if (!listable && !survey.devices.empty()) {
      survey.note("every port that works is in UCX_REBOUND_STANDBY_DEVICES");
    }
    const bool usable = named.empty() ? listable : missing < named.size();
    const bool whole = missing == 0 && std::ranges::all_of(awaited, [&](uint64_t guid) {
                         return survey.has_device(guid);
                       });
    if (usable && (whole || now >= deadline)) return std::move(survey.devices);
    if (now >= deadline) {
      throw Error(UCS_ERR_NO_DEVICE, "no RDMA device on " + host_name() + " after " +
                                         recovery::milliseconds(now - start) + ": " +
                                         survey.obstacles);
    }
    if (now - start > 2s && !std::exchange(warned, true)) {
      REBOUND_LOG(WARN, "waiting for a device on " + host_name() + ": " + survey.obstacles);
    }
    std::this_thread::sleep_for(recovery::backoff(now - start));
  }
}

// UCP's client-server set-up wants a resource named as the IP interface that its TCP connection
// uses. So each one is listed too: as the port that has its address, or else as the first.
std::vector<DeviceInfo> with_aliases(std::vector<DeviceInfo> devices) {
  constexpr size_t kMaxAliases = 16;
  const std::unique_ptr<struct if_nameindex[], transport::Destroyer<if_freenameindex>> interfaces(
      transport::checked(if_nameindex(), "if_nameindex"));
  for (size_t i = 0, listed = 0; interfaces[i].if_name && listed < kMaxAliases; ++i) {
    const std::optional<protocol::Ip> host = recovery::address_of(interfaces[i].if_name);
    if (!host) continue;
    DeviceInfo* owner = &devices.front();
    transport::Port alias = owner->ports.front();
    for (DeviceInfo& device : devices) {
      const auto port = std::ranges::find_if(
          device.ports, [&](const auto& candidate) { return candidate.address.gid == *host; });
      if (port == device.ports.end()) continue;
      owner = &device;
      alias = *port;
    }
    alias.resource = interfaces[i].if_name;
    alias.address.alias = 1;
    owner->ports.push_back(std::move(alias));
    ++listed;
  }
  return devices;
}

Inventory take_inventory() {
  const Settings settings = Settings::read();
  const PortNames allowed = allowed_ports();
  const std::vector<DeviceInfo> devices = wait_for_devices(settings, allowed);
  for (const std::string& name : settings.standby.names) {
    if (has_port(devices, name)) continue;
    REBOUND_LOG(WARN, "UCX_REBOUND_STANDBY_DEVICES names " + name + ", which is not available on " +
                          host_name() + "; going on without it");
  }
  const std::vector<DeviceInfo> listed = without(devices, settings.standby);
  return {with_aliases(listed),
          with_ports(devices, [&](const auto& port) { return settings.standby.has(port); }),
          with_ports(listed, [&](const auto& port) { return allowed.has(port); })};
}

}  // namespace

const Inventory& discover() {
  static const Inventory& inventory = *new Inventory(take_inventory());
  return inventory;
}

}  // namespace rebound::ucx
