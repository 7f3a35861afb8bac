#include "recovery/socket.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <ucs/sys/sock.h>

#include <array>
#include <bit>
#include <cstring>

#include "recovery/control.hpp"
#include "transport/fork.hpp"
#include "transport/random.hpp"

namespace rebound::recovery {
namespace {

using transport::check;
using transport::Fd;

constexpr size_t kIpv4Offset = 12;

union SocketAddress {
  SocketAddress() : v6{} {}
  SocketAddress(const protocol::Ip& host, uint16_t port) : v6{} {
    if (protocol::is_ipv4(host)) {
      v4 = {AF_INET, htons(port), protocol::load<in_addr>(&host[kIpv4Offset]), {}};
    } else {
      v6 = {AF_INET6, htons(port), 0, protocol::load<in6_addr>(host.data()), 0};
    }
  }

  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

Fd open_socket(const SocketAddress& address) {
  const transport::NoFork no_fork;
  return {socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

void set_option(const Fd& fd, int level, int option, int value) {
  check(setsockopt(fd.get(), level, option, &value, sizeof value), "setsockopt");
}

// Empty if the port is taken.
std::optional<Fd> listen_at(const SocketAddress& address, bool reuse) {
  Fd fd = open_socket(address);
  // The address can be away for the moment, with the NIC that is resetting.
  set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, reuse);
  if (bind(fd.get(), &address.any, sizeof address) == 0 && listen(fd.get(), SOMAXCONN) == 0) {
    return fd;
  }
  if (errno != EADDRINUSE) transport::throw_error(errno, "listening for handshakes");
  return std::nullopt;
}

// None for another family.
protocol::Ip ip_of(const sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return protocol::load<protocol::Ip>(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  if (address.sa_family != AF_INET) return {};
  protocol::Ip host{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::memcpy(&host[kIpv4Offset], &reinterpret_cast<const sockaddr_in&>(address).sin_addr,
              sizeof(in_addr));
  return host;
}

}  // namespace

std::string to_string(const protocol::Ip& host, uint16_t port) {
  const SocketAddress address(host, port);
  std::array<char, UCS_SOCKADDR_STRING_LEN> text;
  return ucs_sockaddr_str(&address.any, text.data(), text.size());
}

std::optional<protocol::Ip> address_of(const std::string& interface) {
  SocketAddress address;
  if (ucs_netif_get_addr(interface.c_str(), AF_UNSPEC, &address.any, nullptr) != UCS_OK) {
    return std::nullopt;
  }
  return ip_of(address.any);
}

uint8_t prefix_of(const protocol::Ip& host) {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, transport::Destroyer<freeifaddrs>> owner(first);
  for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
    if (!entry->ifa_addr || !entry->ifa_netmask || ip_of(*entry->ifa_addr) != host) continue;
    int bits = protocol::is_ipv4(host) ? 80 : 0;  // The mapping's zeros.
    for (const uint8_t byte : ip_of(*entry->ifa_netmask)) bits += std::popcount(byte);
    return static_cast<uint8_t>(bits);
  }
  return 0;
}

// Starting at random keeps a host's ranks from all trying the same ports.
std::vector<Socket> Socket::listen(const std::set<protocol::Ip>& hosts, PortRange ports) {
  const uint64_t count = ports.last - ports.first + 1U;
  const uint64_t start = transport::random_number() % count;
  // The port that the kernel picks at one address may be taken at another.
  for (uint64_t i = 0; i < (ports.first == 0 ? 256 : count); ++i) {
    auto port = static_cast<uint16_t>(ports.first + (start + i) % count);
    std::vector<Socket> sockets;
    for (const protocol::Ip& host : hosts) {
      std::optional<Fd> fd = listen_at({host, port}, ports.first != 0);
      if (!fd) break;
      port = sockets.emplace_back(std::move(*fd)).port();
    }
    if (sockets.size() == hosts.size()) return sockets;
  }
  throw std::runtime_error("no port from " + to_string(*hosts.begin(), ports.first) + " to " +
                           std::to_string(ports.last) + " is free (UCX_REBOUND_CONTROL_PORTS)");
}

Fd Socket::connect(const protocol::Ip& from, const protocol::Ip& host, uint16_t port) {
  const SocketAddress address(host, port);
  Fd fd = open_socket(address);
  if (from != protocol::Ip{} && protocol::is_ipv4(from) == protocol::is_ipv4(host)) {
    const SocketAddress source(from, 0);
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    check(bind(fd.get(), &source.any, sizeof source), "bind");
  }
  // A call to a stopped process waits without limit. These end it if the host goes instead.
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 3000);
  if (::connect(fd.get(), &address.any, sizeof address) != 0 && errno != EINPROGRESS) {
    transport::throw_error(errno, "connect");
  }
  return fd;
}

// Best effort: otherwise the port is merely in TIME_WAIT for a minute.
void Socket::reset_on_close() const {
  const linger none{1, 0};
  setsockopt(fd(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

uint16_t Socket::port() const {
  SocketAddress address;
  socklen_t length = sizeof address;
  check(getsockname(fd(), &address.any, &length), "getsockname");
  return ntohs(address.v4.sin_port);
}

int Socket::take_error() const {
  int error = 0;
  socklen_t length = sizeof error;
  return getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

// A new connection always has room for one greeting.
bool Socket::send(const protocol::Greeting& greeting) const {
  return ::send(fd(), &greeting, sizeof greeting, MSG_NOSIGNAL) == sizeof greeting;
}

bool Socket::all_acknowledged() const {
  int unacknowledged = 0;
  return ioctl(fd(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0;
}

std::optional<std::variant<protocol::Greeting, protocol::Unreadable>> Socket::receive() {
  std::array<std::byte, protocol::Greeting::kMaxLength> chunk;
  const ssize_t count = recv(fd(), chunk.data(), chunk.size(), 0);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return std::nullopt;
  if (count > 0) received_.insert(received_.end(), chunk.begin(), chunk.begin() + count);
  return protocol::read_greeting(received_);
}

}  // namespace rebound::recovery
