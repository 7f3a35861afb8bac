// Each scenario forks its own processes, and runs until it has met its goal.
#pragma once

#include <map>

#include "ucp.hpp"

namespace ucp_test {

using Scenarios = std::map<std::string, void (*)(const Goal&)>;

Scenarios atomic_scenarios();
Scenarios memory_scenarios();
Scenarios endpoint_scenarios();
Scenarios worker_scenarios();

// An initiator's way to the memory of rank 0.
struct Access {
  Access(const Node& node, const std::string& packed)
      : endpoint(node.worker, node.addresses[0]), remote(endpoint, packed) {
    endpoint.require_native();
  }

  Endpoint endpoint;
  Remote remote;
};

// Rank 0 runs `owner` on its memory while the others run `initiator`, and then `verdict`. It never
// calls UCX in between, so nothing that UCP emulates could complete.
struct PassiveTarget {
  int initiators;
  size_t length;
  std::function<void(Node&, const Access&)> initiator;
  std::function<void(const Memory&)> owner = [](const Memory&) {};
  std::function<void(const Memory&)> verdict = [](const Memory&) {};

  void run() const {
    Team::run(initiators + 1, [this](Team& team) {
      Node node(team);
      const Memory memory(node.context, length);
      const std::string packed = team.gather(memory.pack())[0];
      team.rank() == 0 ? owner(memory) : initiator(node, Access(node, packed));
      team.barrier();
      if (team.rank() == 0) verdict(memory);
    });
  }
};

}  // namespace ucp_test
