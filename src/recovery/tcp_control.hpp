#pragma once

#include <list>
#include <optional>

#include "recovery/control.hpp"
#include "recovery/poller.hpp"
#include "recovery/socket.hpp"

namespace rebound::recovery {

// Handshakes over short-lived TCP connections, as rdmacm dies with the device.
// Any thread may make it; the rest is for the background thread.
class TcpControl final : public Control {
 public:
  // Listens on `host` alone.
  TcpControl(Poller& poller, const protocol::Ip& host);

  const protocol::InterfaceAddress& address() const override { return address_; }
  void serve(Answer answer) override;
  std::unique_ptr<Call> call(const protocol::Ip& host, uint16_t port,
                             const protocol::Greeting& greeting) override;
  Time step(Time now) override;

 private:
  // An accepted connection whose greeting is not whole yet.
  struct Caller {
    Caller(transport::Fd fd, Time deadline) : socket(std::move(fd)), expires(deadline) {}

    Socket socket;
    Time expires;
    std::optional<Poller::Watch> watch;
  };

  void accept_callers();
  void listen_to(std::list<Caller>::iterator caller);

  Poller& poller_;
  Socket listener_;
  protocol::InterfaceAddress address_;
  Answer answer_;
  std::optional<Poller::Watch> watch_;
  Time deaf_until_ = kNever;
  std::list<Caller> callers_;  // Oldest first.
};

}  // namespace rebound::recovery
