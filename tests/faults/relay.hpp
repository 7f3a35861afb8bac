#pragma once

#include <mutex>
#include <thread>

#include "process.hpp"
#include "protocol/address.hpp"

namespace fault_test {

// A blocking TCP connection to a rank's control port.
Fd call(const rebound::protocol::InterfaceAddress& address);

// A control network that can be spoilt: it passes connections on to one rank's port.
class Relay {
 public:
  enum class Weather : uint8_t {
    kClear,
    kCut,      // Each connection ends at a random byte, of either greeting.
    kDelayed,  // Bytes come late and in pieces, some after more than a second.
    kDown,     // Calls meet silence.
  };

  explicit Relay(const rebound::protocol::InterfaceAddress& target);
  ~Relay();

  // The rank's address, but by way of the relay.
  rebound::protocol::InterfaceAddress address() const { return address_; }
  void set(Weather weather);
  // Connections that have been cut or delayed.
  int spoilt() const { return spoilt_; }

 private:
  void accept_calls();
  void pass_on(const Fd& caller, Weather weather, uint32_t seed);

  const rebound::protocol::InterfaceAddress target_;
  rebound::protocol::InterfaceAddress address_;
  const Fd listener_;
  std::mutex mutex_;  // For the next two.
  Weather weather_ = Weather::kClear;
  Fd filler_;
  std::atomic<int> spoilt_ = 0;
  std::atomic<bool> ending_ = false;
  std::thread thread_;
};

}  // namespace fault_test
