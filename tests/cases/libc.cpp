// The functions of the C and C++ libraries that the program stands in for.
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <vector>

#include "tap.hpp"

namespace cases {
namespace {

struct Watched {
  std::atomic<void*> object;
  std::atomic<int> deletions;
};
std::array<Watched, 16> watched;

bool is_watched(void* object) {
  for (Watched& entry : watched) {
    if (object && entry.object.load(std::memory_order_relaxed) == object) {
      ++entry.deletions;
      return true;
    }
  }
  return false;
}

// The socket whose last send was withheld: to its owner, the bytes are never acknowledged.
std::atomic<int> unacknowledged = -1;

int system_call(const Call& call, const std::function<ssize_t()>& real) {
  ssize_t result = -1;
  tapped(call, [&] { return (result = real()) < 0 ? errno : 0; });
  return static_cast<int>(result);
}

}  // namespace

Deletions::Deletions(void* object) {
  while (watched.at(slot_).object) ++slot_;
  watched[slot_].deletions = 0;
  watched[slot_].object = object;
}

Deletions::~Deletions() {
  void* object = watched[slot_].object.exchange(nullptr);
  if (count() != 0) ::operator delete(object);
}

int Deletions::count() const {
  return watched[slot_].deletions;
}

// These two are operator delete, without and with a size.
INTERPOSE(void, _ZdlPv, (void* object)) {
  if (!is_watched(object)) REAL(_ZdlPv)(object);
}

INTERPOSE(void, _ZdlPvm, (void* object, size_t size)) {
  if (!is_watched(object)) REAL(_ZdlPvm)(object, size);
}

INTERPOSE(int, open, (const char* path, int flags, mode_t mode)) {
  return system_call({"open"}, [&] { return REAL(open)(path, flags, mode); });
}

INTERPOSE(ssize_t, write, (int fd, const void* data, size_t size)) {
  return system_call({"write"}, [&] { return REAL(write)(fd, data, size); });
}

INTERPOSE(int, epoll_ctl, (int epoll, int operation, int fd, epoll_event* event)) {
  const auto real = [&] { return REAL(epoll_ctl)(epoll, operation, fd, event); };
  return operation == EPOLL_CTL_ADD ? system_call({"epoll_ctl"}, real) : real();
}

INTERPOSE(int, epoll_wait, (int epoll, epoll_event* events, int most, int timeout)) {
  const int count = REAL(epoll_wait)(epoll, events, most, timeout);
  if (count == 0 && timeout > 0) Tap::judge({kTimerExpires});
  return count;
}

INTERPOSE(int, bind, (int fd, const sockaddr* address, socklen_t size)) {
  return system_call({"bind"}, [&] { return REAL(bind)(fd, address, size); });
}

INTERPOSE(int, socket, (int family, int type, int protocol)) {
  return system_call({"socket"}, [&] { return REAL(socket)(family, type, protocol); });
}

INTERPOSE(int, setsockopt, (int fd, int level, int option, const void* value, socklen_t size)) {
  return system_call({"setsockopt"},
                     [&] { return REAL(setsockopt)(fd, level, option, value, size); });
}

INTERPOSE(int, connect, (int fd, const sockaddr* address, socklen_t size)) {
  return system_call({"connect"}, [&] { return REAL(connect)(fd, address, size); });
}

INTERPOSE(int, accept4, (int fd, sockaddr* address, socklen_t* size, int flags)) {
  return system_call({"accept4"}, [&] { return REAL(accept4)(fd, address, size, flags); });
}

INTERPOSE(ssize_t, send, (int fd, const std::byte* data, size_t size, int flags)) {
  std::vector<std::byte> copy(data, data + size);
  ssize_t sent = 0;
  const int error = tapped({.name = "send", .bytes = copy}, [&] {
    return (sent = REAL(send)(fd, copy.data(), size, flags)) < 0 ? errno : 0;
  });
  if (error != 0) return -1;
  if (sent == 0 || unacknowledged == fd) unacknowledged = sent == 0 ? fd : -1;
  return sent == 0 ? static_cast<ssize_t>(size) : sent;
}

INTERPOSE(int, ioctl, (int fd, unsigned long request, void* argument)) {
  if (request != SIOCOUTQ || fd != unacknowledged) return REAL(ioctl)(fd, request, argument);
  *static_cast<int*>(argument) = 1;
  return 0;
}

INTERPOSE(ssize_t, recv, (int fd, void* data, size_t size, int flags)) {
  return system_call({"recv"}, [&] { return REAL(recv)(fd, data, size, flags); });
}

}  // namespace cases
