// rebound-rank: the fork agent through which Open MPI starts each rank. See open_mpi.hpp.
#include <sys/utsname.h>

#include <cstdio>

#include "cli/error.hpp"
#include "cli/open_mpi.hpp"

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("rebound-rank is for mpirun to call; use 'rebound run'");
    rebound::cli::become_rank({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    utsname host{};
    uname(&host);
    std::fprintf(stderr, "rebound: cannot start on %s: %s\n", host.nodename, error.what());
    return rebound::cli::exit_status_for(error);
  }
}
