#pragma once

#include <string>
#include <vector>

#include "transport/clock.hpp"
#include "ucx/abi/abi.hpp"

namespace rebound::ucx {

// UCX_REBOUND_*, as UCX's parser fills them in. settings_table says what each is.
struct Settings {
  double recovery_timeout;
  double device_wait;
  char* control_iface;
  int srq;
  char* counters_dir;
  abi::CacheSettings cache;
};

extern ucs_config_field_t settings_table[];

// Throws, naming the setting, if the time is negative.
transport::Duration to_duration(double seconds, const char* setting);

// The RDMA ports that UCX_NET_DEVICES names. Empty if it names none, or only excludes.
std::vector<std::string> named_ports();

}  // namespace rebound::ucx
