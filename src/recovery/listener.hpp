#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "recovery/control.hpp"
#include "recovery/poller.hpp"
#include "recovery/socket.hpp"

namespace rebound::recovery {

// Takes calls for all of a process's interfaces, so that a rank needs one port.
// Any thread may make it; the rest is for the background thread.
class Listener {
 public:
  static constexpr size_t kMaxCallers = 128;
  static constexpr Duration kCallerPatience = 10s;

  Listener(Poller& poller, const std::set<protocol::Ip>& hosts, PortRange ports)
      : poller_(poller), sockets_(Socket::listen(hosts, ports)), port_(sockets_.front().port()) {}

  Poller& poller() const { return poller_; }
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

  void accept_callers(const Socket& socket);
  void await(uint32_t events);
  protocol::Greeting answer(const protocol::Greeting& greeting);
  void listen_to(std::list<Caller>::iterator caller);

  Poller& poller_;
  const std::vector<Socket> sockets_;
  const uint16_t port_;
  std::mutex mutex_;  // For the next.
  std::unordered_map<uint64_t, Control::Answer> answers_;
  std::list<Poller::Watch> watches_;
  Time deaf_until_ = kNever;
  std::list<Caller> callers_;  // Oldest first.
};

}  // namespace rebound::recovery
