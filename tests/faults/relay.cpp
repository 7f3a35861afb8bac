#include "relay.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "protocol/greeting.hpp"

namespace fault_test {
namespace {

using rebound::protocol::Greeting;
using rebound::protocol::InterfaceAddress;

constexpr int kBacklog = 128;

sockaddr_in socket_address(const InterfaceAddress& address) {
  require(rebound::protocol::is_ipv4(address.hosts[0]), "the control address is not IPv4");
  return {AF_INET, htons(address.port), rebound::protocol::load<in_addr>(&address.hosts[0][12])};
}

Fd dial(const InterfaceAddress& address, int flags) {
  Fd fd = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "socket");
  const sockaddr_in place = socket_address(address);
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0) return fd;
  return errno == EINPROGRESS ? std::move(fd) : Fd();
}

}  // namespace

Fd call(const InterfaceAddress& address) {
  Fd fd = dial(address, 0);
  require(fd.get() >= 0, "the control port takes no call");
  return fd;
}

Relay::Relay(const InterfaceAddress& target)
    : target_(target),
      address_(target),
      listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  address_.port = 0;
  sockaddr_in place = socket_address(address_);
  socklen_t length = sizeof place;
  auto* any = reinterpret_cast<sockaddr*>(&place);
  require(bind(listener_.get(), any, length) == 0 && listen(listener_.get(), kBacklog) == 0 &&
              getsockname(listener_.get(), any, &length) == 0,
          "the relay cannot listen");
  address_.port = ntohs(place.sin_port);
  thread_ = std::thread([this] { accept_calls(); });
}

Relay::~Relay() {
  ending_ = true;
  thread_.join();
}

// A listener whose queue is full drops new connections in silence.
void Relay::set(Weather weather) {
  const std::lock_guard lock(mutex_);
  weather_ = weather;
  listen(listener_.get(), weather == Weather::kDown ? 0 : kBacklog);
  filler_ = weather == Weather::kDown ? dial(address_, SOCK_NONBLOCK) : Fd();
}

void Relay::accept_calls() {
  std::vector<std::jthread> connections;
  for (std::random_device seeds; !ending_; std::this_thread::sleep_for(1ms)) {
    const std::lock_guard lock(mutex_);
    if (weather_ == Weather::kDown) continue;
    const int fd = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (fd < 0) continue;
    connections.emplace_back(&Relay::pass_on, this, Fd(fd), weather_, seeds());
  }
}

void Relay::pass_on(const Fd& caller, Weather weather, uint32_t seed) {
  std::minstd_rand random(seed);
  const Fd callee = dial(target_, 0);
  if (!callee) {
    shutdown(listener_.get(), SHUT_RDWR);  // The rank has gone, so calls are refused from now on.
    return;
  }
  const bool cuts = weather == Weather::kCut;
  const bool delays = weather == Weather::kDelayed;
  if (delays && ++spoilt_ == 1) std::this_thread::sleep_for(1200ms);
  if (cuts) {
    ++spoilt_;
    const linger reset{static_cast<int>(random() % 2), 0};
    for (const int fd : {caller.get(), callee.get()}) {
      setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    }
  }

  for (size_t left = cuts ? random() % (2 * sizeof(Greeting)) : SIZE_MAX; left > 0 && !ending_;) {
    std::array<pollfd, 2> ends{{{caller.get(), POLLIN}, {callee.get(), POLLIN}}};
    if (poll(ends.data(), ends.size(), 10) <= 0) continue;
    const size_t from = ends[0].revents != 0 ? 0 : 1;
    std::array<char, sizeof(Greeting)> piece;
    const size_t most = std::min(left, delays ? 1 + random() % piece.size() : piece.size());
    const ssize_t count = recv(ends[from].fd, piece.data(), most, 0);
    if (count <= 0) return;
    if (delays) std::this_thread::sleep_for(1ms * (random() % 20));
    send(ends[1 - from].fd, piece.data(), count, MSG_NOSIGNAL);
    left -= count;
  }
}

}  // namespace fault_test
