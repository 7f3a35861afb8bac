#include "transport/limits.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>

#include <array>
#include <fstream>

#include "transport/handles.hpp"

namespace rebound::transport {
namespace {

constexpr size_t kLargestQueue = size_t{1} << 20;

rlim_t soft_limit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

// The error that opening a few files at once would meet, or zero.
int try_descriptors() {
  std::array<int, 4> fds{};
  int error = 0;
  for (int& fd : fds) {
    fd = open("/", O_PATH | O_CLOEXEC);
    if (fd < 0) error = errno;
  }
  for (const int fd : fds) {
    if (fd >= 0) close(fd);
  }
  return error;
}

}  // namespace

// A busy device says ENOMEM too, so this repeats the kernel's own test.
bool passes_locked_memory_limit(size_t length) {
  const rlim_t limit = soft_limit(RLIMIT_MEMLOCK);
  if (limit == RLIM_INFINITY) return false;
  uint64_t pinned_kib = 0;
  uint64_t capabilities = 0;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> std::dec >> pinned_kib;
    if (word == "CapEff:") status >> std::hex >> capabilities;
  }
  // The capability counts only in the first user namespace, which maps every id.
  uint64_t mapped = UINT32_MAX;
  std::ifstream("/proc/self/uid_map") >> mapped >> mapped >> mapped;
  const bool exempt = (capabilities >> CAP_IPC_LOCK & 1) != 0 && mapped == UINT32_MAX;
  return !exempt && pinned_kib * 1024 + length + 2 * page_size() > limit;
}

std::string locked_memory_limit() {
  return "the locked-memory limit of " + std::to_string(soft_limit(RLIMIT_MEMLOCK) / 1024) +
         " KiB (ulimit -l)";
}

std::string limit_behind(int error) {
  // libibverbs takes a file that it cannot open for a missing kernel module, device or GID.
  if (error == ENOSYS || error == ENODEV || error == EADDRNOTAVAIL) error = try_descriptors();
  if (error == EMFILE) {
    return "the limit of " + std::to_string(soft_limit(RLIMIT_NOFILE)) + " descriptors (ulimit -n)";
  }
  if (error == ENFILE) return "the system's limit on open files (fs.file-max)";
  return error == ENOMEM && passes_locked_memory_limit(kLargestQueue) ? locked_memory_limit() : "";
}

}  // namespace rebound::transport
