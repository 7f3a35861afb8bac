#include "cli/open_mpi.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "cli/child.hpp"
#include "cli/environment.hpp"
#include "cli/installation.hpp"

namespace rebound::cli {
namespace {

constexpr char kAgentVariable[] = "OMPI_MCA_orte_fork_agent";
constexpr char kNicOnlyVariable[] = "OMPI_MCA_rebound_nic_only";

// The user's text travels outside OMPI_MCA_*, whose values mpirun pastes into a remote command.
constexpr char kUsersAgentVariable[] = "OMPI_REBOUND_NEXT_AGENT";
constexpr std::string_view kPackedPrefix = "OMPI_REBOUND_ENV_";

// A value that the rank already has, from -x or from its own host, is the more specific one.
void unpack_settings() {
  for (const auto& [packed, value] : all_variables()) {
    if (!packed.starts_with(kPackedPrefix)) continue;
    const std::string name = packed.substr(kPackedPrefix.size());
    if (variable(name).empty()) set_variable(name, value);
    unsetenv(packed.c_str());
  }
  // The folder exists only on the launching host.
  if (access(variable(kCountersVariable).c_str(), W_OK) != 0) unsetenv(kCountersVariable);
}

// mpirun looks in its --path, then in PATH, then in the working folder, but tells an agent only
// the name that the user typed.
std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const std::string folders = variable("OMPI_exec_path") + ":" + variable("PATH") + ":.";
  for (const std::string& folder : split(folders, ":")) {
    const auto path = std::filesystem::path(folder) / name;
    if (access(path.c_str(), X_OK) == 0 && is_regular_file(path)) return path;
  }
  return name;
}

}  // namespace

void route_ranks_through_agent(const std::vector<std::string>& command, bool nic_only) {
  if (std::ranges::count(command, "orte_fork_agent") > 0) {
    throw std::runtime_error(fmt::format(
        "--mca orte_fork_agent would leave ranks unprotected; set {} instead", kAgentVariable));
  }
  // Through env, because mpirun exits with 0 when a host lacks the agent itself.
  const std::string agent = "/usr/bin/env " + rank_agent();
  const std::string users_agent = variable(kAgentVariable);
  if (!users_agent.empty() && users_agent != agent) set_variable(kUsersAgentVariable, users_agent);
  set_variable(kAgentVariable, agent);
  set_variable(kNicOnlyVariable, nic_only ? "1" : "0");
  for (const auto& [name, value] : all_variables()) {
    if (name.starts_with("UCX_")) set_variable(std::string(kPackedPrefix) + name, value);
  }
}

void become_rank(std::vector<std::string> command) {
  unpack_settings();
  const auto notices = protect_environment(variable(kNicOnlyVariable) == "1");
  if (variable("OMPI_COMM_WORLD_RANK") == "0") {
    for (const std::string& notice : notices) fmt::print(stderr, "rebound: {}\n", notice);
  }
  const auto users_agent = split(variable(kUsersAgentVariable), " ");
  command.insert(command.begin(), users_agent.begin(), users_agent.end());
  replace_process(find_program(command.front()), command);
}

}  // namespace rebound::cli
