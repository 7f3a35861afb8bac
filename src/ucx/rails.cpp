#include "ucx/rails.hpp"

#include "ucx/discovery.hpp"

namespace rebound::ucx {

using transport::DeviceInfo;
using transport::Port;

namespace {

// Standby ports come first. Then each device turns to those after it, so that the traffic of
// several spreads. Its own ports come last, as a reset takes them all.
std::vector<const DeviceInfo*> in_order_for(const DeviceInfo& device) {
  const Inventory& inventory = discover();
  std::vector<const DeviceInfo*> order;
  for (const auto* devices : {&inventory.standby, &inventory.allowed}) {
    for (const DeviceInfo& other : *devices) order.push_back(&other);
  }
  const auto allowed = order.begin() + std::ssize(inventory.standby);
  const auto own = std::ranges::find(allowed, order.end(), device.guid, &DeviceInfo::guid);
  if (own != order.end()) std::rotate(allowed, own + 1, order.end());
  return order;
}

}  // namespace

Rails::Rails(const DeviceInfo& device, const Settings& settings) {
  if (!settings.failover) return;
  for (const DeviceInfo* other : in_order_for(device)) {
    // One of its own ports may be an interface's home, and is then no spare.
    const size_t most = protocol::kMaxRails - (other->guid == device.guid ? 0 : 1);
    for (const Port& port : other->ports) {
      hosts_.insert(port.control_host);
      if (spares_.size() >= most) continue;
      spares_.push_back(
          {&port, recovery::Background::get().supervise(*other, settings.recovery_timeout)});
    }
  }
}

std::vector<recovery::Berth> Rails::berths(recovery::Supervisor& supervisor,
                                           const Port& home) const {
  std::vector berths{supervisor.berth(home)};
  for (const auto& [port, owner] : spares_) {
    if (port->name == home.name || berths.size() == protocol::kMaxRails) continue;
    berths.push_back(owner->berth(*port));
  }
  return berths;
}

std::set<protocol::Ip> Rails::hosts(const Port& home) const {
  std::set<protocol::Ip> hosts = hosts_;
  hosts.insert(home.control_host);
  return hosts;
}

}  // namespace rebound::ucx
