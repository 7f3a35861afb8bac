#include "ucx/settings.hpp"

#include <ucs/sys/string.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "ucx/boundary.hpp"

namespace rebound::ucx {
namespace {

const char* mtu_names[] = {"default", "256", "512", "1024", "2048", "4096", nullptr};

// Nested as rc_verbs nests them, so UCX_IB_X yields to UCX_RC_X, to UCX_RC_VERBS_X, and last to
// UCX_REBOUND_X.
ucs_config_field_t ib_table[] = {
    {"GID_INDEX", "auto",
     "The GID to use, by its index at start-up. \"auto\" prefers RoCE v2, and then IPv4.",
     offsetof(RawSettings, gid_index), UCS_CONFIG_TYPE_ULUNITS},
    {"SL", "auto", "Service level, 0 to 15. \"auto\" is 0.", offsetof(RawSettings, service_level),
     UCS_CONFIG_TYPE_ULUNITS},
    {"TRAFFIC_CLASS", "auto", "Traffic class. \"auto\" is 106 on RoCE v2, and otherwise 0.",
     offsetof(RawSettings, traffic_class), UCS_CONFIG_TYPE_ULUNITS},
    {"HOP_LIMIT", "255", "Hop limit on RoCE.", offsetof(RawSettings, hop_limit),
     UCS_CONFIG_TYPE_UINT},
    {"PKEY", "auto", "InfiniBand partition, up to 0x7fff. \"auto\" is the port's first.",
     offsetof(RawSettings, pkey), UCS_CONFIG_TYPE_HEX},
    {"PATH_MTU", "default", "Largest path MTU. By default, the smaller of the two ports'.",
     offsetof(RawSettings, path_mtu), UCS_CONFIG_TYPE_ENUM(mtu_names)},
    {},
};

ucs_config_field_t rc_table[] = {
    {"IB_", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(ib_table)},
    {"TIMEOUT", "67ms",
     "How long the NIC waits for a hardware ACK. Running out of retries costs only a new link.",
     offsetof(RawSettings, ack_timeout), UCS_CONFIG_TYPE_TIME},
    {"RETRY_COUNT", "7", "How often the NIC retransmits, 0 to 7.",
     offsetof(RawSettings, retry_count), UCS_CONFIG_TYPE_UINT},
    {"RNR_TIMEOUT", "640us", "How long the NIC waits for a receiver that has no buffer.",
     offsetof(RawSettings, rnr_timeout), UCS_CONFIG_TYPE_TIME},
    {},
};

ucs_config_field_t rc_verbs_table[] = {{"RC_", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(rc_table)},
                                       {}};

bool lists(const ucs_config_field_t* table, const std::string& setting) {
  while (table->name && table->name != setting) ++table;
  return table->name != nullptr;
}

[[noreturn]] void refuse(const char* setting, const std::string& rule) {
  throw Error(UCS_ERR_INVALID_PARAM, names_of(setting) + " must be " + rule);
}

double seconds(double value, const char* setting) {
  if (!(value > 0)) refuse(setting, "a time above zero");
  return std::min(value, 10 * 365 * 86400.0);  // As good as "inf", and far from overflow.
}

transport::Duration duration(double value, const char* setting) {
  return std::chrono::duration_cast<transport::Duration>(
      std::chrono::duration<double>(seconds(value, setting)));
}

transport::Duration duration_or_zero(double value, const char* setting) {
  return value == 0 ? transport::Duration{} : duration(value, setting);
}

// People put spaces after commas.
std::vector<std::string> names_in(const ucs_config_names_array_t& array) {
  std::vector<std::string> names;
  for (std::string name : std::span(array.names, array.count)) {
    if (const char* trimmed = ucs_strtrim(name.data()); *trimmed != '\0')
      names.emplace_back(trimmed);
  }
  return names;
}

template <class Number>
Number number(unsigned long value, Number most, const char* setting) {
  if (value > most)
    refuse(setting, "at most " + std::to_string(most) + ", not " + std::to_string(value));
  return static_cast<Number>(value);
}

template <class Number>
std::optional<Number> unless_auto(unsigned long value, Number most, const char* setting) {
  return value == UCS_ULUNITS_AUTO ? std::nullopt : std::optional(number(value, most, setting));
}

// Verbs has both times on a logarithmic scale: `unit` at code zero, and doubling every `steps`.
uint8_t time_code(double value, double unit, int steps) {
  return static_cast<uint8_t>(std::clamp(std::round(steps * std::log2(value / unit)), 1.0, 31.0));
}

std::optional<uint16_t> partition(unsigned pkey) {
  if (pkey == UCS_HEXUNITS_AUTO) return std::nullopt;
  if (pkey == 0 || pkey > 0x7fff) refuse("PKEY", "from 0x1 to 0x7fff, without the membership bit");
  return static_cast<uint16_t>(pkey);
}

transport::Path path_of(const RawSettings& raw) {
  return {
      .gid_index = unless_auto<uint8_t>(raw.gid_index, 255, "GID_INDEX"),
      .traffic_class = unless_auto<uint8_t>(raw.traffic_class, 255, "TRAFFIC_CLASS"),
      .pkey = partition(raw.pkey),
      .service_level = unless_auto<uint8_t>(raw.service_level, 15, "SL").value_or(0),
      .hop_limit = number<uint8_t>(raw.hop_limit, 255, "HOP_LIMIT"),
      .max_mtu = static_cast<uint8_t>(raw.path_mtu != 0 ? raw.path_mtu : unsigned{IBV_MTU_4096}),
      .ack_timeout = time_code(seconds(raw.ack_timeout, "TIMEOUT"), 4.096e-6, 1),
      .retries = number<uint8_t>(raw.retry_count, 7, "RETRY_COUNT"),
      .rnr_timer = time_code(seconds(raw.rnr_timeout, "RNR_TIMEOUT"), 10e-6, 2),
  };
}

}  // namespace

ucs_config_field_t settings_table[] = {
    {"RECOVERY_TIMEOUT", "300s",
     "How long an outage may last before its endpoints fail. Time for which either\n"
     "process is stopped does not count.",
     offsetof(RawSettings, recovery_timeout), UCS_CONFIG_TYPE_TIME},
    {"DEVICE_WAIT", "30s",
     "How long start-up waits for a device that is missing or whose port is down, as in\n"
     "the last stages of a reset.",
     offsetof(RawSettings, device_wait), UCS_CONFIG_TYPE_TIME},
    {"CONTROL_IFACE", "",
     "The network interface whose address takes handshakes. By default, the RDMA port's own.",
     offsetof(RawSettings, control_iface), UCS_CONFIG_TYPE_STRING},
    {"CONTROL_PORTS", "0",
     "The TCP ports for handshakes; 0 is any. A process takes one on each address.",
     offsetof(RawSettings, control_ports), UCS_CONFIG_TYPE_RANGE_SPEC},
    {"SRQ", "y",
     "Share one receive queue among all peers, if the device can. Otherwise each has its own.",
     offsetof(RawSettings, srq), UCS_CONFIG_TYPE_BOOL},
    {"FAILOVER", "y",
     "When a port fails, move its traffic to a standby device, or to another that\n"
     "UCX_NET_DEVICES allows.",
     offsetof(RawSettings, failover), UCS_CONFIG_TYPE_BOOL},
    {"STANDBY_DEVICES", "",
     "Ports or devices, such as hns_1:1 or hns_1, that carry traffic only while another has "
     "failed.",
     offsetof(RawSettings, standby_devices), UCS_CONFIG_TYPE_STRING_ARRAY},
    {"FAILBACK_DELAY", "10s",
     "How long a port must have worked before its traffic comes back. It doubles while the\n"
     "port keeps failing.",
     offsetof(RawSettings, failback_delay), UCS_CONFIG_TYPE_TIME},
    {"COUNTERS_DIR", "", "Where each process leaves its counters. 'rebound run' sets it.",
     offsetof(RawSettings, counters_dir), UCS_CONFIG_TYPE_STRING},
    {"RC_VERBS_", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(rc_verbs_table)},
    {"", "", nullptr, offsetof(RawSettings, cache), UCS_CONFIG_TYPE_TABLE(abi::cache_table())},
    {},
};

// The parser does not tell which name a value came by.
std::string names_of(const std::string& setting) {
  std::string names = "UCX_REBOUND_" + setting;
  const bool in_ib = lists(ib_table, setting);
  if (!in_ib && !lists(rc_table, setting)) return names;
  names += " (or UCX_RC_VERBS_" + setting + ", UCX_RC_" + setting;
  return names + (in_ib ? ", UCX_IB_" + setting : "") + ")";
}

Settings::Settings(const RawSettings& raw)
    : recovery_timeout(duration(raw.recovery_timeout, "RECOVERY_TIMEOUT")),
      device_wait(duration_or_zero(raw.device_wait, "DEVICE_WAIT")),
      control_iface(raw.control_iface),
      control_ports{number<uint16_t>(raw.control_ports.first, 65535, "CONTROL_PORTS"),
                    number<uint16_t>(raw.control_ports.last, 65535, "CONTROL_PORTS")},
      share_receives(raw.srq != 0),
      failover(raw.failover != 0),
      standby{names_in(raw.standby_devices)},
      failback_delay(duration_or_zero(raw.failback_delay, "FAILBACK_DELAY")),
      counters_dir(raw.counters_dir),
      path(path_of(raw)) {
  if (control_ports.first > control_ports.last ||
      (control_ports.first == 0 && control_ports.last != 0)) {
    refuse("CONTROL_PORTS", "0, or a rising range such as 20000-20255");
  }
}

Settings Settings::read() {
  uct_md_config_t* parsed = nullptr;
  if (const ucs_status_t status = uct_md_config_read(abi::component(), nullptr, nullptr, &parsed)) {
    throw Error(status, "a UCX_REBOUND_ setting on " + host_name() + " cannot be read");
  }
  const std::unique_ptr<void, void (*)(void*)> owner(parsed, uct_config_release);
  return Settings(*reinterpret_cast<const RawSettings*>(parsed));
}

bool PortNames::has(const std::string& port) const {
  const std::string device = port.substr(0, port.rfind(':'));
  const auto matches = [&](const std::string& name) { return name == port || name == device; };
  return std::ranges::any_of(names, matches) != negated;
}

PortNames allowed_ports() {
  static ucs_config_field_t table[] = {{"NET_DEVICES", "all", "", 0, UCS_CONFIG_TYPE_ALLOW_LIST},
                                       {}};
  ucs_config_allow_list_t list{};
  if (abi::read_settings(&list, table) != UCS_OK) {
    throw Error(UCS_ERR_INVALID_PARAM, "UCX_NET_DEVICES cannot be read");
  }
  const std::unique_ptr<void, void (*)(void*)> owner(
      &list, [](void* parsed) { ucs_config_parser_release_opts(parsed, table); });
  if (list.mode == UCS_CONFIG_ALLOW_LIST_ALLOW_ALL) return {{}, true};
  return {names_in(list.array), list.mode == UCS_CONFIG_ALLOW_LIST_NEGATE};
}

}  // namespace rebound::ucx
