// What programs and the supervisor tell each other about faults.
#pragma once

#include <atomic>
#include <cstdint>

#include "nic/sync.hpp"

namespace hns_emu {

/// Turns a seed and a count into a random number, for processes that share no generator.
constexpr uint32_t scramble(uint64_t value) {
  for (int round = 0; round < 3; ++round) value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
  return static_cast<uint32_t>(value >> 32);
}

/// How a program asks for a fault.
struct Orders {
  Mutex caller;  // held from placing an order until its answer has been read
  char kind[64];
  char device[64];
  uint32_t down_ms;
  char refusal[512];  // empty if the fault has begun

  Signal bell;  // wakes the supervisor for an order, and for the first traffic
  Signal pending;
  Signal under_way;
  Signal stir;  // wakes the fault that is under way
  std::atomic<bool> hurried;

  void hurry() {
    hurried = true;
    stir.ring();
  }
};

/// A fault of the way to and from one device.
struct Wire {
  enum class Mode : uint32_t {
    kIntact,
    kSevered,
    kOneWay,  // `outward` says which way is lost
    kOneQp,   // the first with work: its sender if `outward`, else its responder
  };

  std::atomic<Mode> mode;
  std::atomic<uint32_t> device;
  std::atomic<uint64_t> seed;  // also tells one fault from the next
  std::atomic<bool> outward;
  std::atomic<uint32_t> victim;  // a QP number, or kNone

  std::atomic<uint32_t> caught;
  std::atomic<uint32_t> acks_lost;
  std::atomic<uint32_t> cut;
  std::atomic<uint32_t> retries_exceeded;
};

/// Makes a device's create, modify and register calls block or fail.
struct Congestion {
  Signal device;  // its index + 1, or 0
  std::atomic<uint64_t> seed;
  std::atomic<uint32_t> calls;
  std::atomic<uint32_t> blocked;
  std::atomic<uint32_t> failed;
};

/// Holds the thread that takes a chosen step on a new device, until the next reset has begun.
struct Ambush {
  enum State : uint32_t { kOff, kArmed, kAtCommand, kAtDoorbell };

  Signal state;
  std::atomic<uint32_t> device;
  std::atomic<uint32_t> epoch;
  std::atomic<int> commands_left;  // Each counts twice: as it begins, and as it ends.
  std::atomic<int> doorbells_left;
};

}  // namespace hns_emu
