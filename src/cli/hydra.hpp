// Carries Rebound to MPICH's ranks on every host.
//
// Its launcher, Hydra, forwards the whole environment unless told otherwise, and has no agent. But
// it reads further options from a file, after those on its command line, and a -genv there holds
// against -genvnone, -genvlist and the user's own -genv.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

namespace rebound::cli {

// While it lives, any mpiexec below `command` gives its ranks this process's protecting variables.
class HydraSettings {
 public:
  HydraSettings(const std::vector<std::string>& command, bool nic_only);

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

}  // namespace rebound::cli
