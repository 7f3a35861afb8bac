#include "cli/environment.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "cli/error.hpp"
#include "cli/installation.hpp"

namespace rebound::cli {
namespace {

// Ours goes last, because sanitizers insist on being first.
void add_preload(const std::string& library) {
  const std::string present = variable("LD_PRELOAD");
  if (std::ranges::count(split(present, " :"), library) > 0) return;
  set_variable("LD_PRELOAD", present.empty() ? library : present + ":" + library);
}

}  // namespace

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

void set_variable(const std::string& name, const std::string& value) {
  if (setenv(name.c_str(), value.c_str(), 1) != 0) throw_errno("cannot set " + name);
}

std::map<std::string, std::string> all_variables() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != text.npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::vector<std::string> split(std::string_view list, std::string_view separators) {
  std::vector<std::string> items;
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find_first_of(separators, start), list.size());
    if (end > start) items.emplace_back(list.substr(start, end - start));
    start = end + 1;
  }
  return items;
}

std::map<std::string, std::string> required_settings(bool nic_only) {
  const std::string transports = nic_only ? "rebound,self" : "rebound,sm,self";
  std::map<std::string, std::string> settings = {
      {"UCX_TLS", transports},
      // UCP opens every memory domain, and the stock IB one does not survive a reset.
      {"UCX_MODULES", "^ib,rdmacm"},
      {"OMPI_MCA_pml", "ucx"},
      {"OMPI_MCA_osc", "ucx,sm"},  // Shared windows need sm.
      {"OMPI_MCA_btl", "self"},
      {"OMPI_MCA_coll_hcoll_enable", "0"},  // HCOLL opens the NIC by itself.
      // Open MPI declines UCX over transports and devices that it has not heard of.
      {"OMPI_MCA_opal_common_ucx_tls", "any"},
      {"OMPI_MCA_opal_common_ucx_devices", "any"},
      // With these memory hooks beside UCX's own, OpenSHMEM crashes at exit.
      {"OMPI_MCA_memory", "^patcher"},
      {"MPIR_CVAR_CH4_NETMOD", "ucx"},  // MPICH may have libfabric too.
  };
  if (nic_only) {
    settings["OMPI_MCA_coll_sm_priority"] = "-1";
    // Above sm, which would otherwise take MPI_Win_allocate's windows as well as the shared ones.
    settings["OMPI_MCA_osc_ucx_priority"] = "101";
    settings["MPIR_CVAR_NOLOCAL"] = "1";
  }
  // UCX prefers a library's own spelling, such as Open MPI's MPI_UCX_TLS, to the plain one.
  // It could also stand in a ucx.conf, which only the environment overrides.
  for (const char* name : {"MPI_UCX_TLS", "OSHMEM_UCX_TLS"}) settings[name] = transports;
  for (const auto& [name, value] : all_variables()) {
    if (name.ends_with("_UCX_TLS")) settings[name] = transports;
  }
  return settings;
}

std::vector<std::string> protect_environment(bool nic_only) {
  add_preload(preload_library());
  std::vector<std::string> notices;
  for (const auto& [name, value] : required_settings(nic_only)) {
    const std::string present = variable(name);
    if (!present.empty() && present != value) {
      notices.push_back(fmt::format("using {}={} in place of {}", name, value, present));
    }
    set_variable(name, value);
  }
  return notices;
}

}  // namespace rebound::cli
