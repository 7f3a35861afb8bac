#include "driver/netlink.hpp"

#include <linux/rtnetlink.h>

#include <cstring>

#include "driver/run.hpp"
#include "nic/netlink.hpp"

namespace hns_emu {

std::optional<int> join_announcements(int fd, const sockaddr* address, socklen_t size) {
  sockaddr_nl wanted{};
  if (address == nullptr || size < sizeof wanted || run_folder() == nullptr) return std::nullopt;
  std::memcpy(&wanted, address, sizeof wanted);
  static_assert(RTMGRP_LINK == 1, "so is the group of the kernel's uevents");
  if (wanted.nl_family != AF_NETLINK || wanted.nl_groups != 1) return std::nullopt;
  int protocol = 0;
  socklen_t length = sizeof protocol;
  if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) != 0) return -1;
  if (protocol != NETLINK_KOBJECT_UEVENT && protocol != NETLINK_ROUTE) return std::nullopt;

  const Listeners listeners(run_folder(), protocol);
  char name[64];
  std::snprintf(name, sizeof name, "%d.%d", getpid(), fd);
  const sockaddr_un own = listeners.address(name);
  const UniqueFd stand_in(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!stand_in) return -1;
  unlink(own.sun_path);
  if (bind(stand_in.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0) return -1;
  fcntl(stand_in.get(), F_SETFL, fcntl(fd, F_GETFL));
  return dup3(stand_in.get(), fd, fcntl(fd, F_GETFD) != 0 ? O_CLOEXEC : 0) < 0 ? -1 : 0;
}

}  // namespace hns_emu
