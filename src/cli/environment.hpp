// The environment that puts a program on Rebound. Everything here acts on this process's own
// environment, which its children inherit.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rebound::cli {

constexpr char kCountersVariable[] = "UCX_REBOUND_COUNTERS_DIR";

// Empty if the variable is not set.
std::string variable(const std::string& name);
void set_variable(const std::string& name, const std::string& value);
std::map<std::string, std::string> all_variables();

// The items of a list such as PATH, without the empty ones.
std::vector<std::string> split(std::string_view list, std::string_view separators);

// The variables, LD_PRELOAD aside, whose values a job may not choose.
std::map<std::string, std::string> required_settings(bool nic_only);

// Preloads Rebound, and leaves UCX and MPI no other way onto the network. Returns a notice for
// each of the user's settings that had to be replaced.
std::vector<std::string> protect_environment(bool nic_only);

}  // namespace rebound::cli
