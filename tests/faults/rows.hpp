#pragma once

#include <sys/resource.h>

#include "emulator/probe.hpp"
#include "job.hpp"
#include "protocol/address.hpp"

namespace fault_test {

// A fault and its right outcome. It throws if the outcome is another.
struct Row {
  std::string name;
  int count;  // Of rounds, unless the row says otherwise. The command line can change it.
  std::function<void(int count)> run;
};
using Rows = std::vector<Row>;

Rows nic_rows();
Rows peer_rows();
Rows control_rows();
Rows program_rows();
Rows failover_rows();
Rows soak_rows();
Rows maintenance_rows();  // In tests/maintenance.

// Sets UCX_REBOUND_`name` for the jobs that follow.
inline void set(const std::string& name, const std::string& value) {
  setenv(("UCX_REBOUND_" + name).c_str(), value.c_str(), 1);
}

// For rows that wait for the recovery time-out to pass. Everything takes longer in the rig.
inline std::chrono::seconds shorten_timeout() {
  const auto timeout = hns_emu::present() ? 2s : 4s;
  set("RECOVERY_TIMEOUT", std::to_string(timeout.count()) + 's');
  return timeout;
}

// Sets a soft limit of this process, and returns the old one.
rlim_t set_limit(int resource, rlim_t value);

// Of an emulated device, for hns_emu::usage.
inline uint32_t number_of(const std::string& device) {
  return std::stoul(device.substr(device.find_first_of("0123456789")));
}

// Requires that the rank has logged one failed endpoint, and that the line has these words.
void require_one_error(const Process& process, const std::vector<std::string>& words);

// Each rank registers new regions, and rank 0 gets those of rank 1 into its own.
void register_regions(Job& job);
void get_regions(Job& job);

// What a peer needs to reach a region.
struct Remote {
  uint64_t address;
  PackedKey key;
};
Remote remote_region(Job& job, int rank, int index);

// Rank 0 sends one message. Rank 1 gets no order, and has no time-out: only its event descriptor
// can wake it.
void wake_sleeper(Job& job);

// Where the rank takes handshakes.
rebound::protocol::InterfaceAddress control_address(Job& job, int rank);

// What a process holds.
struct Usage {
  long descriptors;
  long threads;
  long verbs_objects;
  long pinned_kib;
  long heap_kib;
  long mapped_kib;  // Private and writable. Zero under a sanitizer, which maps more as it goes.
};
Usage own_usage();

}  // namespace fault_test
