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

// For Open MPI 4 and 5.
constexpr const char* kAgentVariables[] = {"OMPI_MCA_orte_fork_agent",
                                           "PRTE_MCA_odls_base_exec_agent"};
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

// A command that any host can run, so that one without Rebound still says its name; mpirun 4 would
// not, and exits with 0 if the agent itself is missing. mpirun splits this at spaces, hence the
// tabs, and a remote shell would expand "$@", hence the script. Unlike dash, bash hands on exported
// functions; -p and --norc keep it from reading the user's start-up files.
std::string agent_command() {
  std::string script = fmt::format(
      "test -r '{0}' && . '{0}'; "
      "uname -n | xargs -I @H echo rebound: cannot start on @H: cannot read '{0}' >&2; exit 127",
      rank_script());
  std::ranges::replace(script, ' ', '\t');
  return "/usr/bin/env bash --norc -pc " + script + " rebound";
}

void refuse_other_agents(const std::vector<std::string>& command) {
  for (const std::string& word : command) {
    if (word == "orte_fork_agent" || word == "odls_base_exec_agent" ||
        word.ends_with("-exec-agent") || word.find("exec-agent=") != word.npos) {
      throw std::runtime_error(
          fmt::format("{} would leave ranks unprotected; set {} instead", word,
                      word == "orte_fork_agent" ? kAgentVariables[0] : kAgentVariables[1]));
    }
  }
}

}  // namespace

void route_ranks_through_agent(const std::vector<std::string>& command, bool nic_only) {
  refuse_other_agents(command);
  const std::string agent = agent_command();
  for (const char* name : kAgentVariables) {
    const std::string users_agent = variable(name);
    if (!users_agent.empty() && users_agent != agent)
      set_variable(kUsersAgentVariable, users_agent);
    set_variable(name, agent);
  }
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
