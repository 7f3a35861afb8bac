#pragma once

#include <list>
#include <map>

#include "mix.hpp"

namespace fault_test {

using namespace uct_test;

// Throws `otherwise` unless the condition holds.
void require(bool condition, const std::string& otherwise);

constexpr int kMaxRanks = 3;

// By sender and then by receiver.
using Lanes = std::array<std::array<Lane, kMaxRanks>, kMaxRanks>;

class Rank;

// A lambda, for a forked process to run. `run` calls it and leaves its result in `bytes`.
struct Order {
  void (*run)(Rank& rank, void* bytes);
  alignas(16) std::array<char, 256> bytes;
};

// One process of a job: a program that keeps a mix going to each other rank, and sleeps on its
// event descriptor whenever it has nothing to do. So a lost wake-up is a hang in any row.
class Rank {
 public:
  Rank(int own_index, int size, Lanes& lanes) : index(own_index), size_(size), lanes_(lanes) {}

  [[noreturn]] void serve(int orders);

  void open(bool handles_errors);
  void connect();
  // Returns once all that it has sent is known to have had the right effect.
  void finish();
  void close();

  Node& node() const { return *node_; }
  Lane& lane_to(int far) const { return lanes_[index][far]; }

  const int index;
  bool flowing = false;
  std::map<int, Mix> mixes;  // By the far rank.
  // For a row's own use. They go before the node does.
  std::list<Memory> memories;
  Endpoint extra;
  std::function<void()> each_turn;  // With this set, the rank polls and never sleeps.

 private:
  bool take_turn();

  const int size_;
  Lanes& lanes_;
  std::unique_ptr<Node> node_;
  std::list<Target> targets_;
};

}  // namespace fault_test
