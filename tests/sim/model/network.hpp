#pragma once

#include <map>

#include "model/nic.hpp"
#include "recovery/control.hpp"
#include "recovery/poller.hpp"

namespace sim {

// The network that greetings go over, in place of TCP.
class Network {
 public:
  explicit Network(Fabric& fabric) : fabric_(fabric), options_(fabric.options) {}

  // For an interface of the running process. Its home comes first.
  std::unique_ptr<rebound::recovery::Control> open(rebound::recovery::Poller& poller,
                                                   const std::vector<Device*>& rails);
  bool knows(uint64_t token) const { return find(token) != nullptr; }
  // How often an interface's offers to another have changed devices.
  uint32_t moves(uint64_t token, uint64_t far_token) const;

  bool lossy = true;

 private:
  class Line;
  struct Exchange;
  using Shared = std::shared_ptr<Exchange>;
  using State = rebound::recovery::Call::State;

  // One end of a call. It has no device on the management network.
  struct End {
    const char* name() const { return (device ? device->name : host->name).c_str(); }

    const Host* host;
    const Device* device;
  };
  // The QPs that one side of a channel has offered.
  struct Trail {
    Qp* last = nullptr;
    uint32_t moves = 0;
  };

  void check_final(const rebound::protocol::Greeting& greeting);
  void follow_offer(const rebound::protocol::Greeting& greeting, const Device& home);
  End source(const Host& host, const rebound::protocol::Ip& address, const End& to) const;
  bool passes(const Exchange& exchange) const;
  bool meets_stranger(const Exchange& exchange) const;
  Duration delay() const;
  void dial(const Shared& exchange);
  void deliver(const Shared& exchange);
  void report(const Shared& exchange, State state, Duration after);
  Line* find(uint64_t token) const;

  Fabric& fabric_;
  const Options& options_;
  std::map<uint64_t, Line*> lines_;  // By token.
  std::map<rebound::protocol::Ip, End> ends_;
  std::map<uint64_t, Trail> trails_;           // By generation.
  std::map<uint64_t, uint64_t> final_counts_;  // By generation.
};

}  // namespace sim
