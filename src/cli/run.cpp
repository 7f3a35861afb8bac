#include "cli/run.hpp"

#include <fmt/core.h>

#include "cli/child.hpp"
#include "cli/environment.hpp"
#include "cli/error.hpp"
#include "cli/hydra.hpp"
#include "cli/open_mpi.hpp"
#include "cli/report.hpp"

namespace rebound::cli {

int run(const RunOptions& options) {
  const Supervisor supervisor;
  std::optional<Report> report;
  if (options.report) {
    report.emplace(*options.report);
    set_variable(kCountersVariable, report->counters_folder());
  }
  for (const std::string& notice : protect_environment(options.nic_only)) {
    fmt::print(stderr, "rebound: {}\n", notice);
  }
  route_ranks_through_agent(options.command, options.nic_only);
  const HydraSettings hydra(options.command, options.nic_only);

  int status = 0;
  try {
    status = supervisor.run(options.command);
  } catch (const StartError& error) {
    fmt::print(stderr, "rebound: {}\n", error.what());
    status = exit_status_for(error);
  }
  if (report) report->write();
  return status;
}

}  // namespace rebound::cli
