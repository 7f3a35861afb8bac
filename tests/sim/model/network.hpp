#pragma once

#include <map>

#include "model/kernel.hpp"
#include "model/options.hpp"
#include "recovery/control.hpp"
#include "recovery/poller.hpp"

namespace sim {

// The network that greetings go over, in place of TCP.
class Network {
 public:
  explicit Network(const Options& options) : options_(options) {}

  // For an interface of the running process.
  std::unique_ptr<rebound::recovery::Control> open(rebound::recovery::Poller& poller);

  bool lossy = true;

 private:
  class Line;
  struct Exchange;
  using Shared = std::shared_ptr<Exchange>;
  using State = rebound::recovery::Call::State;

  void check_final(const rebound::protocol::Greeting& greeting);
  bool passes(const Host& from, const Host& to) const;
  Duration delay() const;
  void dial(const Shared& exchange);
  void deliver(const Shared& exchange);
  void report(const Shared& exchange, State state, Duration after);
  Line* find(uint64_t token) const;

  const Options& options_;
  std::map<uint64_t, Line*> lines_;  // By token.
  std::map<rebound::protocol::Ip, const Host*> hosts_;
  std::map<uint64_t, uint64_t> final_counts_;  // By generation.
};

}  // namespace sim
