// Carries Rebound to Open MPI's ranks on every host.
//
// mpirun forwards only variables named OMPI_*, and its lists of further ones conflict with, or are
// displaced by, the user's own -x, --tune and mca_base_env_list. So it is told to start each rank
// through an agent, rebound-rank, which sets up the rank's environment last of all.
#pragma once

#include <string>
#include <vector>

namespace rebound::cli {

// In the launcher: makes any mpirun below `command` use the agent, and packs the UCX settings.
void route_ranks_through_agent(const std::vector<std::string>& command, bool nic_only);

// In the agent: unpacks those settings, and replaces this process with the rank's program.
[[noreturn]] void become_rank(std::vector<std::string> command);

}  // namespace rebound::cli
