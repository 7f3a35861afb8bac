// What the watchers keep in the fabric.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "nic/pool.hpp"

namespace hns_emu {

enum class Offence : uint32_t { kDoorbell, kMemory, kStale, kLeak };
inline constexpr const char* kOffenceNames[] = {"doorbell", "memory", "stale", "leak"};

/// The memory that one process has been given back, as sorted ranges that do not touch.
struct Forbidden {
  struct Range {
    uint64_t begin;
    uint64_t end;
  };
  static constexpr uint32_t kCapacity = 1 << 16;

  std::atomic<pid_t> pid;  // 0 in a free slot
  /// Odd during a change. There is no lock, since the process may be stopped at any time.
  std::atomic<uint32_t> version;
  std::atomic<uint32_t> count;
  Range ranges[kCapacity];
};

struct Evidence {
  struct Registration {
    uint32_t device;
    uint32_t epoch;
    uint32_t key;
    uint64_t iova;
    uint64_t length;
  };
  static constexpr uint32_t kMessages = 16;
  static constexpr uint32_t kRegistrations = 1 << 14;

  uint32_t tolerated;  // a bit for each Offence
  std::atomic<uint64_t> offences;
  char messages[kMessages][320];  // about the first ones

  // Both change under the fabric's table lock.
  Pool<Forbidden, 256> forbidden;
  uint64_t registered;
  Registration registrations[kRegistrations];  // the latest, in a ring
};

}  // namespace hns_emu
