#pragma once

#include "recovery/control.hpp"
#include "recovery/listener.hpp"

namespace rebound::recovery {

// Handshakes over short-lived TCP connections, as rdmacm dies with the device.
class TcpControl final : public Control {
 public:
  // The listener has both of `hosts`.
  TcpControl(std::shared_ptr<Listener> listener, const std::array<protocol::Ip, 2>& hosts);
  ~TcpControl() override { listener_->withdraw(address_.token); }

  const protocol::InterfaceAddress& address() const override { return address_; }
  void serve(Answer answer) override;
  std::unique_ptr<Call> call(const protocol::Ip& from, const protocol::Ip& host, uint16_t port,
                             const protocol::Greeting& greeting) override;
  Time step(Time now) override { return listener_->step(now); }

 private:
  const std::shared_ptr<Listener> listener_;
  const protocol::InterfaceAddress address_;
};

}  // namespace rebound::recovery
