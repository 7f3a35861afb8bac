#include "supervisor/system.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>

namespace hns_emu {
namespace {

/// With a short time slice, recent kernels let a waking thread displace one that spins.
void ask_for_prompt_wakeups() {
  struct {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns;
    uint64_t unused[2];
  } attributes{sizeof attributes, SCHED_OTHER, 0, getpriority(PRIO_PROCESS, 0), 0, 100'000};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
  prctl(PR_SET_TIMERSLACK, 1000);
}

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::string name =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) / "hns-emu.XXXXXX";
  check(mkdtemp(name.data()) != nullptr ? 0 : -1, "cannot create " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

UniqueFd publish_memory(const std::filesystem::path& link, size_t size) {
  UniqueFd memory(check(memfd_create("hns-emu", MFD_CLOEXEC), "cannot create shared memory"));
  check(ftruncate(memory.get(), static_cast<off_t>(size)), "cannot size shared memory");
  std::filesystem::remove(link);
  std::filesystem::create_symlink(fmt::format("/proc/{}/fd/{}", getpid(), memory.get()), link);
  return memory;
}

std::jthread start_thread(std::function<void(const std::stop_token&)> body) {
  return std::jthread([body = std::move(body)](const std::stop_token& stop) {
    ask_for_prompt_wakeups();
    try {
      body(stop);
    } catch (const std::exception& error) {
      fmt::print(stderr, "hns-emu: {}\n", error.what());
      kill(getpid(), SIGTERM);
    }
  });
}

}  // namespace hns_emu
