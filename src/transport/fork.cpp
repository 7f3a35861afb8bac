#include "transport/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "transport/mappings.hpp"

namespace rebound::transport {
namespace {

std::mutex mutex;
thread_local int depth = 0;

void enter() {
  if (depth++ == 0) mutex.lock();
}

void leave() {
  if (--depth == 0) mutex.unlock();
}

// By descriptor. Never destroyed: the background thread runs on while the process exits.
std::vector<bool>& hidden() {
  static std::vector<bool>& descriptors = *new std::vector<bool>;
  return descriptors;
}

// A mapping holds the device's file open as a descriptor does. The provider makes them, unseen.
void before_fork() noexcept try {
  enter();
  for (const Area& area : list_areas()) {
    if (!area.path.starts_with("/dev/infiniband/uverbs")) continue;
    madvise(reinterpret_cast<void*>(area.begin), area.end - area.begin, MADV_DONTFORK);
  }
} catch (const std::bad_alloc&) {  // Then the child keeps the mappings.
}

// The number stays taken, so that its old owner cannot write to, or close, a file of the child's.
void in_child() {
  for (int fd = 0; fd < std::ssize(hidden()); ++fd) {
    if (!hidden()[fd]) continue;
    close(fd);
    const int blank = open("/", O_PATH | O_CLOEXEC);
    if (blank == fd) continue;
    dup3(blank, fd, O_CLOEXEC);
    close(blank);
  }
  hidden().clear();
  leave();
}

}  // namespace

NoFork::NoFork() {
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, leave, in_child);
  enter();
}

NoFork::~NoFork() {
  leave();
}

void NoFork::hide(int fd) const {
  if (fd >= std::ssize(hidden())) hidden().resize(fd + 1);
  hidden()[fd] = true;
}

void NoFork::forget(int fd) const {
  if (fd < std::ssize(hidden())) hidden()[fd] = false;
}

}  // namespace rebound::transport
