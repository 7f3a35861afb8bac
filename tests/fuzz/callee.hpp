#pragma once

#include "recovery/connector.hpp"
#include "transport/send.hpp"
#include "world.hpp"

namespace rebound::fuzz {

using namespace std::chrono_literals;
using protocol::Greeting;

// A control network on which the fuzzer makes and takes every call. It has no sockets.
class Switchboard final : public recovery::Control {
 public:
  struct Dialed final : recovery::Call {
    Dialed(Switchboard& owner, const protocol::Ip& to, uint16_t at, const Greeting& said)
        : board(owner), host(to), port(at), greeting(said) {
      board.calls.push_back(this);
    }
    ~Dialed() override { std::erase(board.calls, this); }

    Switchboard& board;
    protocol::Ip host;
    uint16_t port;
    Greeting greeting;
  };

  const protocol::InterfaceAddress& address() const override { return address_; }
  void serve(Answer given) override { answer = std::move(given); }
  std::unique_ptr<recovery::Call> call(const protocol::Ip&, const protocol::Ip& host, uint16_t port,
                                       const Greeting& greeting) override {
    return std::make_unique<Dialed>(*this, host, port, greeting);
  }
  transport::Time step(transport::Time) override { return transport::kNever; }

  Answer answer;
  std::vector<Dialed*> calls;

 private:
  const protocol::InterfaceAddress address_{11, {kFarHost}, 7001, {}};
};

// An interface with all that the background thread does for it.
class Callee : public Host {
 public:
  static constexpr transport::Duration kTimeout = 4s;

  // Its rails, one or two, are all on the one port.
  explicit Callee(size_t rails = 1) : berths_(rails, {device, commons_, port()}) {
    connector.start();
  }

  // Whatever it has been told, it can close in bounded time. Only a pause is waited out, until
  // the peer is found to be gone.
  ~Callee() {
    if (channel) connector.interface().remove_sender(sender);
    connector.close();
    connector.disown();
    for (int turn = 0; !connector.finished(); ++turn) {
      require(turn < (told_of_pause ? 32 : 16), "closing ends within the time-out");
      using State = recovery::Call::State;
      for (auto* call : board.calls) call->state = told_of_pause ? State::kRefused : State::kLost;
      pass(kTimeout / 2);
    }
  }

  void pass(transport::Duration time) {
    connector.step(world.now += time);
    if (!device.pins().has_requests()) return;
    device.pins().serve();
    connector.on_pins_served();
  }

  void send_to(const protocol::InterfaceAddress& far) {
    if (!channel) {
      channel = connector.interface().channel_to(far);
      channel->attach(sender);
    }
    channel->send(sender, protocol::Kind{}, 0, {}, [](std::byte*) {});
    connector.interface().settle();
  }

 private:
  recovery::Poller poller_;
  recovery::Commons commons_;
  const std::vector<recovery::Berth> berths_;

 public:
  Switchboard& board = *new Switchboard;
  recovery::Connector connector{
      berths_, {{}, kTimeout, true, kTimeout}, std::unique_ptr<Switchboard>(&board), poller_};
  std::shared_ptr<transport::Channel> channel;
  transport::Sender sender;
  bool told_of_pause = false;
};

}  // namespace rebound::fuzz
