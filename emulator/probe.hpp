// Lets a test that runs under hns-emu start faults and ask what its process holds.
// Anywhere else `present` is false, and the other functions do nothing.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "driver/probe.hpp"

namespace hns_emu {

inline const Probe* probe() {
  static const auto* const found = static_cast<const Probe*>(dlsym(RTLD_DEFAULT, "hns_emu_probe"));
  return found;
}

inline bool present() {
  return probe() != nullptr;
}

/// Starts a fault, after any that is under way, and returns once work that is posted meets it.
/// `device` is the name that the device had at the start of the run. Throws if the fault is
/// refused.
inline void strike(const std::string& kind, const std::string& device = "hns_0",
                   uint32_t down_ms = 100) {
  const char* refusal =
      present() ? probe()->strike(kind.c_str(), device.c_str(), down_ms) : nullptr;
  if (refusal != nullptr) throw std::invalid_argument(refusal);
}

/// Makes the fault that is under way run through its remaining steps without waiting.
inline void hurry() {
  if (present()) probe()->hurry();
}

/// Returns once no fault is under way, and the last one is in the log.
inline void await_calm() {
  if (present()) probe()->await_calm();
}

/// From now on the run fails if a NIC reads or writes any of these bytes. Allow them again before
/// freeing them.
inline void forbid(const void* address, size_t length) {
  if (present()) probe()->set_forbidden(address, length, true);
}

inline void allow(const void* address, size_t length) {
  if (present()) probe()->set_forbidden(address, length, false);
}

/// What this process holds now; with a number N, on the device that began as hns_N.
inline Usage usage(uint32_t device = kAllDevices) {
  return present() ? probe()->usage(device) : Usage{};
}

inline Counts counts() {
  return present() ? probe()->counts() : Counts{};
}

}  // namespace hns_emu
