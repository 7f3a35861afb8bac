#pragma once

#include <deque>
#include <list>
#include <random>

#include "node.hpp"

namespace uct_test {

// Sends a seeded mix of every operation down one endpoint, and runs each on a plain copy of the
// target's memory too. Whatever comes back, or stays there, must match. It throws if not.
class Mix {
 public:
  Mix(uint32_t seed, Node& initiator, Node& target);
  ~Mix() { target_.on_message = nullptr; }

  // Starts one operation, through the pending queue if need be, unless too many are under way.
  void step();
  // Sends long messages until the credits run out, so that the next steps are pending.
  void flood();
  void finish(const Nodes& nodes);

 private:
  static constexpr size_t kRemoteSize = 40'000;
  static constexpr size_t kSlots = 64;

  struct Operation : uct_pending_req_t, uct_completion_t {
    Mix* mix;
    std::function<ssize_t(Operation&)> start;
    std::function<void()> verify;
    bool done = false;
    Bytes data;
    alignas(8) std::array<uint8_t, 8> fetched;
  };

  Operation& add_operation();
  bool start_or_queue(Operation& operation);
  void plan(Operation& operation);
  void plan_message(Operation& operation, size_t length);
  void plan_put(Operation& operation, size_t offset, size_t length);
  void plan_get(Operation& operation, size_t offset, size_t length);
  template <class Word>
  void plan_atomic(Operation& operation, size_t offset);
  void plan_flush(Operation& operation);
  Bytes noise(size_t length);
  size_t take_slot();
  static ucs_status_t attempt(uct_pending_req_t* request);
  void expect(bool holds, const char* what);

  std::mt19937_64 random_;
  Node& initiator_;
  Node& target_;
  Memory remote_;
  Memory local_;
  Endpoint ep_;
  Bytes model_;
  std::vector<size_t> free_slots_;
  std::list<Operation> operations_;
  std::deque<Bytes> messages_;
  std::string error_;
};

}  // namespace uct_test
