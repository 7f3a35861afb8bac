#pragma once

#include <atomic>
#include <cstdint>

namespace rebound::recovery {

// One process's totals. Where UCX_REBOUND_COUNTERS_DIR names a folder, they live in a mapped file
// of their own there, so that the launcher can read them even if the process was killed.
struct Counters {
  std::atomic<uint64_t> bytes_sent;        // Payload of messages, puts and gets; replays excluded.
  std::atomic<uint64_t> recoveries;        // Outages that ended with traffic resumed.
  std::atomic<uint64_t> replayed;          // Operations posted again after a fault.
  std::atomic<uint64_t> failed_endpoints;  // Endpoints reported to UCX as failed.
  std::atomic<uint64_t> longest_pause_us;  // From noticing an outage to resuming.
  std::atomic<uint64_t> moves;             // Links on another port than their channel's last.
};

// The first call chooses where they live. Without a usable folder, they stay in memory.
Counters& counters(const char* folder = "");

}  // namespace rebound::recovery
