#include "cli/child.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <memory>

#include "cli/error.hpp"

namespace rebound::cli {
namespace {

constexpr int kForwardedSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

std::vector<char*> as_argv(const std::vector<std::string>& command) {
  std::vector<char*> argv(command.size() + 1, nullptr);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = const_cast<char*>(command[i].c_str());
  return argv;
}

// A key such as Ctrl-C signals the child too, and mpirun takes a second one to mean "skip the
// clean-up". A hang-up may reach the session's leader alone.
bool child_has_it_already(const siginfo_t& signal) {
  return signal.si_code == SI_KERNEL && (signal.si_signo == SIGINT || signal.si_signo == SIGQUIT);
}

}  // namespace

Supervisor::Supervisor() {
  std::signal(SIGCHLD, SIG_DFL);  // If it is inherited as ignored, the child's status is lost.
  sigemptyset(&held_);
  sigaddset(&held_, SIGCHLD);
  for (const int signal : kForwardedSignals) sigaddset(&held_, signal);
  sigprocmask(SIG_BLOCK, &held_, &inherited_mask_);
}

pid_t Supervisor::start(const std::vector<std::string>& command) const {
  posix_spawnattr_t storage;
  posix_spawnattr_init(&storage);
  const std::unique_ptr<posix_spawnattr_t, int (*)(posix_spawnattr_t*)> attributes(
      &storage, posix_spawnattr_destroy);
  posix_spawnattr_setflags(attributes.get(), POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setsigmask(attributes.get(), &inherited_mask_);
  pid_t child = 0;
  const auto argv = as_argv(command);
  if (const int error =
          posix_spawnp(&child, argv[0], nullptr, attributes.get(), argv.data(), environ)) {
    throw StartError(error, command.front());
  }
  return child;
}

int Supervisor::run(const std::vector<std::string>& command) const {
  const pid_t child = start(command);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&held_, &info);
    if (signal > 0 && signal != SIGCHLD && !child_has_it_already(info)) kill(child, signal);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void replace_process(const std::string& program, const std::vector<std::string>& command) {
  const auto argv = as_argv(command);
  execvp(program.c_str(), argv.data());
  throw StartError(errno, program);
}

}  // namespace rebound::cli
