// Two processes that are joined by either transport, each bound to a core as a launcher would.
#pragma once

#include <deque>

#include "cases.hpp"

namespace scale_bench {

inline constexpr size_t kMostPeers = 16;

// What the two processes share.
struct Meeting {
  struct Card {
    Address address;
    std::array<char, 64> endpoint;
  };

  // The far side keeps writing these two, so the cards stand between them.
  std::atomic<uint64_t> received;
  std::array<std::array<Card, kMostPeers>, 2> cards;
  uint64_t word;  // Registered memory.
  std::array<std::atomic<int>, 2> steps;
  PackedKey key;
  pid_t far_process;
};

// The near party has one interface, and the far party one for each of its peers.
class Party {
 public:
  Party(Meeting& shared, bool is_far, bool stock, size_t peers);

  void progress() const {
    for (const Node& node : nodes) node.progress();
  }
  template <class Done>
  void spin_until(Done done) const {
    while (!done()) progress();
  }
  // Calls `start` until it finds resources.
  template <class Start>
  ucs_status_t submit(Start start) const {
    ssize_t result = 0;
    spin_until([&] { return (result = start()) != UCS_ERR_NO_RESOURCE; });
    if (result < 0) check(static_cast<ucs_status_t>(result));
    return static_cast<ucs_status_t>(result);
  }
  // Sends the peer its next number, in the cheapest way that the transport has for that size.
  void send(size_t peer, size_t size);

  Meeting& meeting;
  std::deque<Node> nodes;
  std::vector<Endpoint> endpoints;
  std::array<uint64_t, kMostPeers> sent{};
  uint64_t received = 0;  // Messages, each checked for its number.

 private:
  void keep_step(bool is_far) const;

  size_t max_short_ = 0;
  std::array<uint64_t, kMostPeers> expected_{};
};

// Forks the far party, which runs `far` once each of its peers has sent a message.
Child start_far(Meeting& meeting, bool stock, size_t peers, const std::function<void(Party&)>& far);
// Makes this process the near party, and sends those messages. It is never closed, as that would
// wait for a far side that may have stopped polling.
Party& become_near(Meeting& meeting, bool stock, size_t peers);

// Returns what `near` does, and then kills the far process.
template <class Near>
auto between_two(bool stock, size_t peers, Near near, const std::function<void(Party&)>& far) {
  const Shared<Meeting> meeting;
  const Child target = start_far(*meeting, stock, peers, far);
  return in_child([&] { return near(become_near(*meeting, stock, peers)); });
}

// To the first or the second of the cores that this process may use.
void bind_to_core(bool second);

}  // namespace scale_bench
