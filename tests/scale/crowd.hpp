// Many channels, each with a small workload that checks itself.
#pragma once

#include <deque>
#include <list>

#include "child.hpp"
#include "system.hpp"

namespace scale_test {

// What all the processes of a crowd share. Every interface registers the whole of it.
struct Square {
  struct Card {
    Address address;
    PackedKey key;
    std::atomic<bool> ready;
  };
  using Block = std::array<uint64_t, 32>;
  // The memory of one talk.
  struct Slot {
    std::atomic<uint64_t> received;  // Messages.
    uint64_t sum;                    // Of the atomics.
    uint64_t word;                   // The short put.
    Block source, target, copy;      // The zero-copy put, and the get that reads it back.
  };

  std::array<Card, 1100> cards;
  std::array<Slot, 4400> slots;
  std::atomic<size_t> slots_taken;
  std::atomic<bool> wrong_message;
};

// The interfaces with the cards from `first` on, dealt out to the ports in turn.
struct Group {
  size_t first = 0;
  size_t count = 1;
  std::vector<std::string> ports;
};

// An endpoint that does, in each round, a message, two puts, a fetching atomic and a get.
class Talk {
 public:
  Talk(Square& square, const Node& node, const Memory& memory, const Square::Card& far);

  // Starts what it can of a round. True once that round is over. Throws if anything is wrong.
  bool step();

 private:
  ssize_t start(int operation);

  Square& square_;
  Square::Slot& slot_;
  const Memory& memory_;
  Key key_;
  uint64_t round_ = 0;
  int started_ = 0;
  uint64_t fetched_ = 0;
  Completion completion_;
  Endpoint ep_;
};

using Talks = std::vector<Talk*>;

// The interfaces of a group, in this process.
class Host {
 public:
  Host(Square& square, const Group& group);

  // Makes an endpoint from each interface to each of the far group's, once those are open.
  Talks call(const Group& far);
  const Nodes& nodes() const { return nodes_; }
  // Progresses until `done`. Only an interface's event, or the descriptor `bell`, ends its sleep.
  void serve(
      const std::function<bool()>& done = [] { return false; }, int bell = -1) const;

 private:
  Square& square_;
  std::deque<Node> owned_;
  Nodes nodes_;
  std::deque<Memory> memories_;
  std::deque<Talk> talks_;
};

// Opens the group in other processes, a few dozen interfaces in each, which serve until killed.
std::list<Child> serve_elsewhere(Square& square, const Group& group);

// Takes each talk through one round, at most `at_once` at a time. `meanwhile` is called after each
// pass over those under way.
void run_round(
    const Nodes& nodes, const Talks& talks, size_t at_once = SIZE_MAX,
    const std::function<void()>& meanwhile = [] {});

// The group's first device would stay away for minutes, so that work meets the reset however late
// it is posted. The round then hurries the reset to its end.
void begin_reset(const Group& group);
void run_round_through_reset(
    const Nodes& nodes, const Talks& talks, const std::function<void()>& meanwhile = [] {});

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace scale_test
