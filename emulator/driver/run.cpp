#include "driver/run.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

char folder[sizeof(sockaddr_un::sun_path)];

/// Programs may clear their environment before they open a device.
[[gnu::constructor]] void remember_folder() {
  const char* value = std::getenv(kFolderVariable);
  if (value != nullptr) std::snprintf(folder, sizeof folder, "%s", value);
}

template <class... Parts>
UniqueFd open_in_folder(int flags, const char* format, Parts... parts) {
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, format, run_folder(), parts...);
  return UniqueFd(open(path, flags | O_CLOEXEC));
}

uint32_t node_at(const char* path) {
  unsigned major = 0;
  unsigned number = 0;
  if (std::sscanf(path, "/dev/infiniband/uverbs%u", &number) == 1) return number;
  if (std::sscanf(path, "/dev/char/%u:%u", &major, &number) == 2 && major == kNodeMajor) {
    return number - kFirstNodeMinor;
  }
  return kNone;
}

}  // namespace

const char* run_folder() {
  // Another library's constructor may get here before ours has run.
  return folder[0] != '\0' ? folder : std::getenv(kFolderVariable);
}

bool join_run() {
  static std::mutex joining;
  const std::lock_guard lock(joining);
  if (detail::mapped_fabric == nullptr) {
    const UniqueFd memory = open_fabric();
    if (!memory || !map_fabric(memory.get())) return false;
    drop_forbidden(own_pid());  // from before an exec
  }
  // Under Yama this lets the supervisor and its descendants in. A forked child needs its own call.
  prctl(PR_SET_PTRACER, fabric().supervisor);
  return true;
}

bool wait_while(const Signal& signal, uint32_t value) {
  while (signal.get() == value) {
    signal.wait(value, now() + std::chrono::seconds(1));
    if (kill(fabric().supervisor, 0) != 0) return false;
  }
  return true;
}

UniqueFd open_fabric() {
  return open_in_folder(O_RDWR, "%s/%s", kFabricName);
}

UniqueFd open_reset_page(uint32_t device) {
  return open_in_folder(O_RDONLY, "%s/%s%u", kResetPagePrefix, device);
}

UniqueFd connect_to_supervisor() {
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto* address = reinterpret_cast<const sockaddr*>(&fabric().socket);
  if (fd && TEMP_FAILURE_RETRY(connect(fd.get(), address, sizeof(sockaddr_un))) != 0) {
    return UniqueFd();
  }
  return fd;
}

void sync_with_supervisor() {
  const UniqueFd socket = connect_to_supervisor();
  shutdown(socket.get(), SHUT_WR);
  char byte = 0;
  TEMP_FAILURE_RETRY(recv(socket.get(), &byte, 1, 0));
}

void greet(const UniqueFd& socket, const Greeting& greeting) {
  send(socket.get(), &greeting, sizeof greeting, MSG_NOSIGNAL);
}

Redirected::Redirected(const char* path) : path_(path) {
  if (path == nullptr || run_folder() == nullptr) return;
  const std::string_view name = path;
  if (name.starts_with("/dev/")) node_ = node_at(path);
  // libibverbs watches /dev/char/ for a missing node to appear.
  if (node_ != kNone || name == "/dev/char/" || name.starts_with("/dev/infiniband") ||
      name.starts_with("/sys/class/infiniband")) {
    std::snprintf(moved_, sizeof moved_, "%s%s", run_folder(), path);
    path_ = moved_;
  }
}

}  // namespace hns_emu
