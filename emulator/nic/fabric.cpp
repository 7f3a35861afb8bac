#include "nic/fabric.hpp"

#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace hns_emu {

LockingRights LockingRights::own() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, own_pid()};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  syscall(SYS_capget, &header, sets);
  return {limit.rlim_cur, (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0};
}

bool map_fabric(int fd) {
  // mmap aligns only to a page, so reserve a little more and place the fabric inside that.
  void* space = mmap(nullptr, sizeof(Fabric) + alignof(Fabric), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space == MAP_FAILED) return false;
  const uintptr_t start = (reinterpret_cast<uintptr_t>(space) | (alignof(Fabric) - 1)) + 1;
  void* memory = mmap(reinterpret_cast<void*>(start), sizeof(Fabric), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_FIXED, fd, 0);
  if (memory == MAP_FAILED) return false;
  madvise(memory, sizeof(Fabric), MADV_DONTDUMP);

  detail::mapped_fabric = static_cast<Fabric*>(memory);
  detail::own_pid = getpid();
  pthread_atfork(nullptr, nullptr, [] { detail::own_pid = getpid(); });
  return true;
}

Device* find_device(const Gid& gid) {
  for (Device& device : std::span(fabric().devices, fabric().device_count)) {
    if (device.addresses.has(gid)) return &device;
  }
  return nullptr;
}

}  // namespace hns_emu
