#pragma once

#include <netinet/in.h>

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "protocol/greeting.hpp"
#include "transport/handles.hpp"

namespace rebound::recovery {

// The first address of a network interface that is up.
std::optional<protocol::Ip> address_of(const std::string& interface);

// The length of the subnet prefix of one of this host's addresses, or zero.
uint8_t prefix_of(const protocol::Ip& host);

struct PortRange {
  uint16_t first = 0;  // Zero: any port.
  uint16_t last = 0;
};

// A non-blocking TCP socket that carries greetings.
class Socket {
 public:
  explicit Socket(transport::Fd fd) : fd_(std::move(fd)) {}

  // On the same port at each address.
  static std::vector<Socket> listen(const std::set<protocol::Ip>& hosts, PortRange ports);
  // Starts to connect, from any address if `from` is none. Throws if that fails at once.
  static transport::Fd connect(const protocol::Ip& from, const protocol::Ip& host, uint16_t port);

  int fd() const { return fd_.get(); }
  uint16_t port() const;
  int take_error() const;

  bool send(const protocol::Greeting& greeting) const;
  // For a call that has had its reply, so that neither host keeps the connection's ports.
  void reset_on_close() const;
  bool all_acknowledged() const;
  // Empty if the connection ended first.
  std::optional<std::variant<protocol::Greeting, protocol::Unreadable>> receive();

 private:
  transport::Fd fd_;
  std::vector<std::byte> received_;
};

}  // namespace rebound::recovery
