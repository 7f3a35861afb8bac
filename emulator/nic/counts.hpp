// Traffic counts. Each lives in the pool slot that it is about, and lasts when the slot is reused,
// so counting takes no lock of its own and makes no cache line travel.
#pragma once

#include <atomic>
#include <cstdint>

#include "driver/probe.hpp"

namespace hns_emu {

struct Request;

/// A count that changes under a lock, and is read without it.
class Tally {
 public:
  void operator+=(uint64_t more) { value_.store(get() + more, std::memory_order_relaxed); }
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_;
};

/// Guarded by the QP's sender lock.
struct SendCounts {
  Tally requests;
  Tally doorbells;
  Tally payload_bytes;
  Tally wire_bytes;

  void note_doorbell(uint16_t posted) {
    requests += posted;
    doorbells += posted != 0 ? 1 : 0;
  }
  void note_acknowledged(const Request& request);
};

/// Only the queue's owner writes these, from any thread.
struct alignas(64) ReceiveCounts {
  std::atomic<uint64_t> requests;
  std::atomic<uint64_t> doorbells;

  void note_doorbell(uint16_t posted) {
    if (posted == 0) return;
    requests.fetch_add(posted, std::memory_order_relaxed);
    doorbells.fetch_add(1, std::memory_order_relaxed);
  }
};

/// Sums up the whole run so far.
Counts count_traffic();

}  // namespace hns_emu
