#pragma once

#include <functional>
#include <memory>

#include "protocol/greeting.hpp"
#include "recovery/backoff.hpp"

namespace rebound::recovery {

// One greeting sent, and its reply. Destroying it hangs up.
struct Call {
  enum class State : uint8_t {
    kDialing,
    kUnanswered,  // The far kernel took the call. Its process is there, but may be stopped.
    kAnswered,
    kLost,     // Silence or no route, as while that very NIC resets: no news of the peer.
    kRefused,  // Nobody listens there, or somebody else does.
    kIncompatible,
  };

  virtual ~Call() = default;
  // While unanswered: whether the far kernel has acknowledged the greeting.
  virtual bool delivered() const { return true; }

  State state = State::kDialing;
  protocol::Greeting reply{};
};

// The network that handshakes go over, as one interface sees it.
class Control {
 public:
  using Answer = std::function<protocol::Greeting(const protocol::Greeting&)>;

  virtual ~Control() = default;

  virtual const protocol::InterfaceAddress& address() const = 0;
  // Starts to answer calls that bear the token.
  virtual void serve(Answer answer) = 0;
  // If `from` is none, routing chooses the local address.
  virtual std::unique_ptr<Call> call(const protocol::Ip& from, const protocol::Ip& host,
                                     uint16_t port, const protocol::Greeting& greeting) = 0;
  // Returns when to call it again at the latest.
  virtual Time step(Time now) = 0;
};

std::string to_string(const protocol::Ip& host, uint16_t port);

}  // namespace rebound::recovery
