#include "cli/installation.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "cli/error.hpp"

namespace rebound::cli {
namespace {

// LD_PRELOAD splits at spaces and colons, the agent's path reaches a remote shell between both
// kinds of quotes, and Hydra takes '#' for a comment and '=' for a separator. None has an escape.
constexpr char kUnsafeCharacters[] = " \t\n:=#'\"$`\\";

std::string installed(const char* relative_path) {
  const auto prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::string path = prefix / relative_path;
  if (const size_t at = path.find_first_of(kUnsafeCharacters); at != std::string::npos) {
    throw std::runtime_error(
        fmt::format("LD_PRELOAD and mpirun cannot carry the '{}' in {}; move Rebound elsewhere",
                    path[at], prefix.string()));
  }
  if (access(path.c_str(), R_OK) != 0) throw_errno("cannot read " + path);
  return path;
}

}  // namespace

std::string preload_library() {
  return installed("lib/librebound_preload.so");
}

std::string rank_script() {
  installed("libexec/rebound-rank");
  return installed("libexec/rebound-rank.sh");
}

}  // namespace rebound::cli
