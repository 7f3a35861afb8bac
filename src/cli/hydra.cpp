#include "cli/hydra.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "cli/environment.hpp"
#include "cli/error.hpp"

namespace rebound::cli {
namespace {

constexpr char kFileVariable[] = "HYDRA_CONFIG_FILE";

// -env would win over the file. -genv would lose, and the user's value would vanish unnoticed.
void refuse_overrides(const std::vector<std::string>& command,
                      const std::map<std::string, std::string>& settings) {
  for (size_t i = 0; i + 1 < command.size(); ++i) {
    const std::string& option = command[i];
    if (option != "-env" && option != "--env" && option != "-genv" && option != "--genv") continue;
    const std::string name = command[i + 1].substr(0, command[i + 1].find('='));
    if (!settings.contains(name)) continue;
    throw std::runtime_error(fmt::format(
        "{} {} would displace Rebound's value; set it in the environment instead", option, name));
  }
}

// Hydra reads only one file, so ours includes the user's. A second line would begin a new program.
std::string users_options() {
  std::ifstream file(variable(kFileVariable));
  if (!file) file.open(variable("HOME") + "/.mpiexec.hydra.conf");
  std::string options;
  for (std::string line; std::getline(file, line);) options += line.substr(0, line.find('#')) + " ";
  return options;
}

}  // namespace

HydraSettings::HydraSettings(const std::vector<std::string>& command, bool nic_only)
    : file_(std::tmpfile(), std::fclose) {
  if (!file_) throw_errno("cannot make a file for MPICH's options");
  auto settings = required_settings(nic_only);
  std::erase_if(settings, [](const auto& setting) { return setting.first.starts_with("OMPI_"); });
  std::string& preloads = settings["LD_PRELOAD"] = variable("LD_PRELOAD");
  std::ranges::replace(preloads, ' ', ':');
  refuse_overrides(command, settings);

  fmt::print(file_.get(), "{}", users_options());
  for (const auto& [name, value] : settings) fmt::print(file_.get(), "-genv {} {} ", name, value);
  if (std::fflush(file_.get()) == EOF) throw_errno("cannot write MPICH's options");
  // The file has no name of its own, so that nothing is left if this process is killed.
  const int descriptor = fileno(file_.get());
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  set_variable(kFileVariable, fmt::format("/proc/{}/fd/{}", getpid(), descriptor));
}

}  // namespace rebound::cli
