#pragma once

#include <memory>
#include <string>
#include <vector>

#include "recovery/socket.hpp"
#include "transport/clock.hpp"
#include "transport/port.hpp"
#include "ucx/abi/abi.hpp"

namespace rebound::ucx {

// UCX_REBOUND_*, as UCX's parser fills them in. settings_table says what each is.
struct RawSettings {
  double recovery_timeout;
  double device_wait;
  char* control_iface;
  ucs_range_spec_t control_ports;
  int srq;
  int failover;
  ucs_config_names_array_t standby_devices;
  double failback_delay;
  char* counters_dir;
  // These also go by the names that rc_verbs has for them.
  unsigned long gid_index;
  unsigned long service_level;
  unsigned long traffic_class;
  unsigned pkey;
  unsigned pkey_overrun;  // UCX's parser stores "auto" in eight bytes, and a number in four.
  unsigned hop_limit;
  unsigned path_mtu;
  double ack_timeout;
  unsigned retry_count;
  double rnr_timeout;
  abi::CacheSettings cache;
};

extern ucs_config_field_t settings_table[];

// Ports as a user lists them. A device's name stands for all of its ports.
struct PortNames {
  bool has(const std::string& port) const;

  std::vector<std::string> names;
  bool negated = false;
};

struct Settings {
  // Throws, naming the setting, if a value is out of range.
  explicit Settings(const RawSettings& raw);
  // From the environment and ucx.conf.
  static Settings read();

  transport::Duration recovery_timeout;
  transport::Duration device_wait;
  std::string control_iface;
  recovery::PortRange control_ports;
  bool share_receives;
  bool failover;
  PortNames standby;
  transport::Duration failback_delay;
  std::string counters_dir;
  transport::Path path;
};

// For messages: every variable that gives this setting, such as "SL".
std::string names_of(const std::string& setting);

// What UCX_NET_DEVICES allows.
PortNames allowed_ports();

}  // namespace rebound::ucx
