// What the driver offers to tests, which call it through emulator/probe.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hns_emu {

inline constexpr uint32_t kAllDevices = UINT32_MAX;

/// What the calling process holds, in all epochs.
struct Usage {
  uint64_t contexts;
  uint64_t channels;
  uint64_t domains;
  uint64_t regions;
  uint64_t address_handles;
  uint64_t cqs;
  uint64_t srqs;
  uint64_t qps;
  uint64_t pinned_bytes;

  bool operator==(const Usage&) const = default;
};

/// The traffic of the whole run so far: all processes and all devices.
struct Counts {
  uint64_t send_requests;
  uint64_t receive_requests;
  uint64_t send_doorbells;
  uint64_t receive_doorbells;
  uint64_t completions;
  uint64_t payload_bytes;
  uint64_t wire_bytes;
  uint64_t most_qps;     // that one device has had at once
  uint64_t refused_qps;  // at the limit

  bool operator==(const Counts&) const = default;
};

/// What the preloaded driver exports, as `hns_emu_probe`.
struct Probe {
  /// Returns null, or why the fault was refused.
  const char* (*strike)(const char* kind, const char* device, uint32_t down_ms);
  void (*hurry)();
  void (*await_calm)();
  void (*set_forbidden)(const void* address, size_t length, bool forbidden);
  Usage (*usage)(uint32_t device);
  Counts (*counts)();
};

}  // namespace hns_emu
