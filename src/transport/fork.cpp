#include "transport/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bitset>
#include <mutex>
#include <thread>

#include "transport/mappings.hpp"

namespace rebound::transport {
namespace {

// None of this is on the heap, or thread-local, which in a module is the same. Before Linux 5.12 a
// child lacks every page that holds registered memory.
std::mutex mutex;
std::atomic<std::thread::id> holder;
int depth = 0;
std::bitset<1 << 20> hidden;  // As many as Linux allows a process by default.
int hidden_end = 0;

void enter() {
  if (holder != std::this_thread::get_id()) mutex.lock();
  holder = std::this_thread::get_id();
  ++depth;
}

void leave() {
  if (--depth != 0) return;
  holder = std::thread::id();
  mutex.unlock();
}

// A mapping holds the device's file open as a descriptor does. UCX hooks the C library's mmap,
// and takes locks there that another thread may have held.
void blank_device_mappings() {
  Areas areas;
  while (const std::optional<Area> area = areas.next()) {
    if (!area->path.starts_with("/dev/infiniband/uverbs")) continue;
    syscall(SYS_mmap, area->begin, area->end - area->begin, long{PROT_READ | PROT_WRITE},
            long{MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS}, -1L, 0L);
  }
}

// The number stays taken, so that its old owner cannot write to, or close, a file of the child's.
void blank_descriptor(int fd) {
  const int blank = open("/", O_PATH | O_CLOEXEC);
  if (blank == fd) return;
  dup3(blank, fd, O_CLOEXEC);
  close(blank);
}

void in_child() {
  for (int fd = 0; fd < hidden_end; ++fd) {
    if (hidden[fd]) close(fd);
  }
  blank_device_mappings();
  for (int fd = 0; fd < hidden_end; ++fd) {
    if (hidden[fd]) blank_descriptor(fd);
    hidden[fd] = false;
  }
  leave();
}

}  // namespace

NoFork::NoFork() {
  [[maybe_unused]] static const int registered = pthread_atfork(enter, leave, in_child);
  enter();
}

NoFork::~NoFork() {
  leave();
}

void NoFork::hide(int fd) const {
  if (static_cast<size_t>(fd) >= hidden.size()) return;
  hidden[fd] = true;
  hidden_end = std::max(hidden_end, fd + 1);
}

void NoFork::forget(int fd) const {
  if (static_cast<size_t>(fd) < hidden.size()) hidden[fd] = false;
}

}  // namespace rebound::transport
