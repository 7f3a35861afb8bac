#include "transport/news.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <array>
#include <string_view>

#include "transport/fork.hpp"

namespace rebound::transport {
namespace {

constexpr uint32_t kKernelUevents = 1;

// A uevent begins "ACTION@PATH", and ends that with a zero.
bool adds_rdma_device(std::string_view uevent) {
  return uevent.starts_with("add@") && uevent.find("/infiniband") < uevent.find('\0');
}

}  // namespace

// Not inotify on the device's node: a user gets only 128 of those for all ranks of a host.
News::News(Topic topic) : topic_(topic) {
  const bool devices = topic == Topic::kDevices;
  const NoFork no_fork;
  fd_ = Fd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
                  devices ? NETLINK_KOBJECT_UEVENT : NETLINK_ROUTE),
           "opening a netlink socket");
  const sockaddr_nl address{.nl_family = AF_NETLINK,
                            .nl_groups = devices ? kKernelUevents : RTMGRP_LINK};
  check(bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
        "binding a netlink socket");
}

bool News::take() {
  std::array<char, 1024> text;
  for (bool any = false;;) {
    const ssize_t length = recv(fd(), text.data(), text.size(), 0);
    if (length < 0) return any || errno == ENOBUFS;  // What overflowed may have been on the topic.
    any = any || topic_ == Topic::kPorts ||
          adds_rdma_device({text.data(), static_cast<size_t>(length)});
  }
}

}  // namespace rebound::transport
