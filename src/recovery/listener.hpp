#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "recovery/control.hpp"
#include "recovery/poller.hpp"
#include "recovery/socket.hpp"

namespace rebound::recovery {

// Takes calls on one address for all of a process's interfaces, so that a rank needs one port.
// Any thread may make it; the rest is for the background thread.
class Listener {
 public:
  static constexpr size_t kMaxCallers = 128;
  static constexpr Duration kCallerPatience = 10s;

  Listener(Poller& poller, const protocol::Ip& host, PortRange ports)
      : poller_(poller), host_(host), socket_(Socket::listen(host, ports)), port_(socket_.port()) {}

  Poller& poller() const { return poller_; }
  const protocol::Ip& host() const { return host_; }
  uint16_t port() const { return port_; }

  // These two are for any thread. Between them the token is no stranger's, even before serve().
  void expect(uint64_t token);
  void withdraw(uint64_t token);
  void serve(uint64_t token, Control::Answer answer);
  // Returns when to call it again at the latest.
  Time step(Time now);

 private:
  // An accepted connection whose greeting is not whole yet.
  struct Caller {
    Caller(transport::Fd fd, Time deadline) : socket(std::move(fd)), expires(deadline) {}

    Socket socket;
    Time expires;
    std::optional<Poller::Watch> watch;
  };

  void accept_callers();
  protocol::Greeting answer(const protocol::Greeting& greeting);
  void listen_to(std::list<Caller>::iterator caller);

  Poller& poller_;
  const protocol::Ip host_;
  Socket socket_;
  const uint16_t port_;
  std::mutex mutex_;  // For the next.
  std::unordered_map<uint64_t, Control::Answer> answers_;
  std::optional<Poller::Watch> watch_;
  Time deaf_until_ = kNever;
  std::list<Caller> callers_;  // Oldest first.
};

}  // namespace rebound::recovery
