#include "ucx/settings.hpp"

#include <cstddef>
#include <cstring>
#include <memory>

#include "ucx/boundary.hpp"

namespace rebound::ucx {

ucs_config_field_t settings_table[] = {
    {"RECOVERY_TIMEOUT", "300s",
     "How long an outage may last before its endpoints fail. Time for which either\n"
     "process is stopped does not count.",
     offsetof(Settings, recovery_timeout), UCS_CONFIG_TYPE_TIME},
    {"DEVICE_WAIT", "30s",
     "How long start-up waits for a device that is missing or whose port is down, as in\n"
     "the last stages of a reset.",
     offsetof(Settings, device_wait), UCS_CONFIG_TYPE_TIME},
    {"CONTROL_IFACE", "",
     "The network interface whose address takes handshakes. By default, the RDMA port's own.",
     offsetof(Settings, control_iface), UCS_CONFIG_TYPE_STRING},
    {"SRQ", "y",
     "Share one receive queue among all peers, if the device can. Otherwise each has its own.",
     offsetof(Settings, srq), UCS_CONFIG_TYPE_BOOL},
    {"COUNTERS_DIR", "", "Where each process leaves its counters. 'rebound run' sets it.",
     offsetof(Settings, counters_dir), UCS_CONFIG_TYPE_STRING},
    {"", "", nullptr, offsetof(Settings, cache), UCS_CONFIG_TYPE_TABLE(uct_md_config_rcache_table)},
    {},
};

transport::Duration to_duration(double seconds, const char* setting) {
  if (!(seconds >= 0)) {
    throw Error(UCS_ERR_INVALID_PARAM,
                std::string("UCX_REBOUND_") + setting + " must be a time that is not negative");
  }
  constexpr double kTenYears = 10 * 365 * 86400.0;  // As good as "inf", and far from overflow.
  return std::chrono::duration_cast<transport::Duration>(
      std::chrono::duration<double>(std::min(seconds, kTenYears)));
}

std::vector<std::string> named_ports() {
  static ucs_config_field_t table[] = {{"NET_DEVICES", "all", "", 0, UCS_CONFIG_TYPE_ALLOW_LIST},
                                       {}};
  ucs_config_allow_list_t list{};
  if (ucs_config_parser_fill_opts(&list, table, UCS_DEFAULT_ENV_PREFIX, nullptr, 0) != UCS_OK) {
    throw Error(UCS_ERR_INVALID_PARAM, "UCX_NET_DEVICES cannot be read");
  }
  const std::unique_ptr<void, void (*)(void*)> owner(
      &list, [](void* parsed) { ucs_config_parser_release_opts(parsed, table); });
  std::vector<std::string> ports;
  for (unsigned i = 0; list.mode == UCS_CONFIG_ALLOW_LIST_ALLOW && i < list.array.count; ++i) {
    if (std::strchr(list.array.names[i], ':')) ports.emplace_back(list.array.names[i]);
  }
  return ports;
}

}  // namespace rebound::ucx
