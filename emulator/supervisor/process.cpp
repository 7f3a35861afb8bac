#include "supervisor/process.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdlib>
#include <cstring>

#include "nic/fabric.hpp"
#include "supervisor/system.hpp"

namespace hns_emu {
namespace {

std::string driver_library() {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::string library = program.parent_path().parent_path() / "lib" / HNS_EMU_DRIVER_NAME;
  check(access(library.c_str(), R_OK), "cannot find " + library);
  if (library.find_first_of(": ") != std::string::npos) {
    throw std::runtime_error("LD_PRELOAD cannot hold a path with a space or colon: " + library);
  }
  return library;
}

/// The supervisor holds the far end of every process's descriptors.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Process::Process(const std::filesystem::path& folder) {
  sigemptyset(&handled_);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&handled_, number);
  sigset_t blocked = handled_;
  sigaddset(&blocked, SIGPIPE);  // The log may be a pipe.
  sigprocmask(SIG_BLOCK, &blocked, &original_mask_);
  std::signal(SIGCHLD, SIG_DFL);

  const char* others = std::getenv("LD_PRELOAD");
  const std::string prefix = others != nullptr && *others != '\0' ? others + std::string(":") : "";
  setenv("LD_PRELOAD", (prefix + driver_library()).c_str(), 1);
  setenv(kFolderVariable, folder.c_str(), 1);
  setenv("SYSFS_PATH", (folder / "sys").c_str(), 1);
  // Orphans must stay our descendants, or Yama would shut them out of their peers' memory.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

int Process::run(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &original_mask_);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    fmt::print(stderr, "hns-emu: cannot run {}: {}\n", command[0], std::strerror(error));
    return error == ENOENT ? 127 : 126;
  }
  raise_descriptor_limit();
  return wait_for(child);
}

int Process::wait_for(pid_t child) {
  for (;;) {
    siginfo_t signal{};
    if (sigwaitinfo(&handled_, &signal) < 0) continue;
    // A terminal's signals reach the whole process group, and the command has them already.
    if (signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL) kill(child, signal.si_signo);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }
}

}  // namespace hns_emu
