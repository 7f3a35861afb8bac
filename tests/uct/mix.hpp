#pragma once

#include <list>
#include <optional>
#include <random>

#include "node.hpp"

namespace uct_test {

// What the two ends of a mix both see. It is in shared memory if they are in different processes.
struct Lane {
  static constexpr size_t kSize = 160'000;

  uint8_t id = 1;  // Of its messages.
  Address address{};
  PackedKey key{};
  std::atomic<uint64_t> accepted = 0;   // Messages.
  std::atomic<uint64_t> received = 0;   // Messages.
  std::atomic<uint64_t> completed = 0;  // Operations that had to wait for the target.
  std::atomic<bool> wrong_message = false;
  alignas(8) std::array<uint8_t, kSize> memory{};
};

// The passive end of a mix: it offers the lane's memory, and checks each message.
class Target {
 public:
  Target(const Node& node, Lane& lane);
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  ~Target();

 private:
  const Node& node_;
  Lane& lane_;
  Memory memory_;
};

// Sends a seeded mix of every operation down one endpoint, and runs each on a plain copy of the
// target's memory too. Whatever comes back, or stays there, must match. It throws if not.
// The emulator is told which zero-copy buffers are the program's.
class Mix {
 public:
  Mix(uint32_t seed, Node& initiator, Node& target);
  // The lane has its Target already.
  Mix(uint32_t seed, Node& initiator, Lane& lane);
  ~Mix();

  // Starts one operation, through the pending queue if need be. False: too many are under way.
  bool step();
  // Sends long messages until the credits run out, so that the next steps are pending.
  void flood();
  void finish(const Nodes& nodes);

  // From now on operations may fail, each once and all with one status.
  void tolerate_failure() { may_fail_ = true; }
  ucs_status_t failure() const { return failure_; }
  // Whether every operation has completed.
  bool idle() const;
  // Throws if anything has been wrong so far.
  void verify();

  uct_ep_h endpoint() const { return ep_.get(); }

 private:
  static constexpr size_t kSlots = 48;
  static constexpr size_t kSlotSize = 128 * 1024;
  static constexpr size_t kLocalSize = kSlots * kSlotSize;

  struct Operation : uct_pending_req_t, uct_completion_t {
    Mix* mix;
    std::function<ssize_t(Operation&)> start;
    std::function<void()> verify;  // After success.
    uint8_t* slot = nullptr;
    bool done = false;
    Bytes data;
    alignas(8) std::array<uint8_t, 8> fetched;
  };

  struct FreeSlot {
    uint8_t* bytes;
    size_t used;
  };

  void connect();
  Operation& add_operation();
  void complete(Operation& operation);
  bool start_or_queue(Operation& operation);
  void plan(Operation& operation);
  void plan_message(Operation& operation, size_t length);
  void plan_put(Operation& operation, size_t offset, size_t length);
  void plan_get(Operation& operation, size_t offset, size_t length);
  template <class Word>
  void plan_atomic(Operation& operation, size_t offset);
  void plan_flush(Operation& operation);
  size_t take_slot(Operation& operation);
  uint64_t remote(size_t offset) const {
    return reinterpret_cast<uintptr_t>(&lane_.memory[offset]);
  }
  static ucs_status_t attempt(uct_pending_req_t* request);
  void expect(bool holds, const char* what);

  std::mt19937_64 random_;
  Node& initiator_;
  std::unique_ptr<Lane> own_lane_;
  Lane& lane_;
  std::optional<Target> own_target_;
  Memory local_{initiator_, kLocalSize};
  Key key_;
  Endpoint ep_;
  Bytes model_;
  std::vector<FreeSlot> free_slots_;
  std::list<Operation> operations_;
  uint64_t messages_ = 0;
  bool may_fail_ = false;
  ucs_status_t failure_ = UCS_OK;
  std::string error_;
};

}  // namespace uct_test
