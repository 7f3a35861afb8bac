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
  std::string counters_dir;
  transport::Path path;
};

// For messages: every variable that gives this setting, such as "SL".
std::string names_of(const std::string& setting);

// The RDMA ports that UCX_NET_DEVICES names. Empty if it names none, or only excludes.
std::vector<std::string> named_ports();

}  // namespace rebound::ucx
