// How a program asks the supervisor for a fault.
#pragma once

#include <atomic>
#include <cstdint>

#include "nic/sync.hpp"

namespace hns_emu {

/// A word that other processes can sleep on.
class Signal {
 public:
  uint32_t get() const { return word_; }
  void set(uint32_t value) {
    word_ = value;
    wake_waiters(word_);
  }
  void ring() {
    ++word_;
    wake_waiters(word_);
  }
  /// May return early.
  void wait(uint32_t seen, Time deadline) const { wait_for_change(word_, seen, deadline); }

 private:
  std::atomic<uint32_t> word_;
};

struct Orders {
  Mutex caller;  // held from placing an order until its answer has been read
  char kind[64];
  char device[64];
  uint32_t down_ms;
  char refusal[512];  // empty if the fault has begun

  Signal bell;  // wakes the supervisor for an order, and for the first traffic
  Signal pending;
  Signal under_way;
  Signal hurried;
};

}  // namespace hns_emu
