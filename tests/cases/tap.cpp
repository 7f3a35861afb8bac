// The taps, and the functions of the C and C++ libraries that pass through them.
#include "tap.hpp"

#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <vector>

namespace cases {
namespace {

thread_local int depth = 0;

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

int system_call(const Call& call, const std::function<ssize_t()>& real) {
  ssize_t result = -1;
  tapped(call, [&] { return (result = real()) < 0 ? errno : 0; });
  return static_cast<int>(result);
}

}  // namespace

struct Tap::State {
  std::string_view name;
  std::string_view device;
  Rule rule;  // Empty once the tap has ended.
  std::mutex turn;
  std::atomic<int> seen = 0;
  std::atomic<int> struck = 0;
};

struct Tap::All {
  // Never destroyed: the module's thread runs on while the process exits.
  static All& get() {
    static All& all = *new All;
    return all;
  }

  std::mutex mutex;
  std::vector<std::shared_ptr<State>> taps;
};

Tap::Tap(std::string_view name, std::string_view device, Rule rule)
    : state_(std::make_shared<State>()) {
  state_->name = name;
  state_->device = device;
  state_->rule = std::move(rule);
  const std::lock_guard lock(All::get().mutex);
  All::get().taps.push_back(state_);
}

Tap::Tap(std::string_view name, std::string_view device, int verdict)
    : Tap(name, device, [verdict](const Call&) { return verdict; }) {}

void Tap::end() {
  const std::lock_guard turn(state_->turn);
  state_->rule = nullptr;
  const std::lock_guard lock(All::get().mutex);
  std::erase(All::get().taps, state_);
}

int Tap::seen() const {
  return state_->seen;
}

int Tap::struck() const {
  return state_->struck;
}

int Tap::judge(const Call& call) {
  if (depth != 0) return kPass;
  const Inside inside;
  std::unique_lock lock(All::get().mutex);
  const std::vector<std::shared_ptr<State>> taps = All::get().taps;
  lock.unlock();
  for (const std::shared_ptr<State>& tap : taps) {
    if (!call.name.starts_with(tap->name)) continue;
    if (!tap->device.empty() && !call.device.empty() && call.device != tap->device) continue;
    const std::lock_guard turn(tap->turn);
    if (!tap->rule) continue;
    const int verdict = tap->rule(call);
    ++tap->seen;
    if (verdict == kPass) continue;
    ++tap->struck;
    return verdict;
  }
  return kPass;
}

Inside::Inside() {
  ++depth;
}

Inside::~Inside() {
  --depth;
}

int tapped(const Call& call, const std::function<int()>& real) {
  const int verdict = Tap::judge(call);
  if (verdict != kPass) return verdict == kWithhold ? 0 : errno = verdict;
  const Inside inside;
  return real();
}

void* next_definition(const char* name, const char* version) {
  return version ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name);
}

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
  return system_call({.name = "send", .bytes = copy},
                     [&] { return REAL(send)(fd, copy.data(), size, flags); });
}

INTERPOSE(ssize_t, recv, (int fd, void* data, size_t size, int flags)) {
  return system_call({"recv"}, [&] { return REAL(recv)(fd, data, size, flags); });
}

}  // namespace cases
