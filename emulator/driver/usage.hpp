// What this process holds: verbs objects, and the pinned pages that RLIMIT_MEMLOCK bounds.
#pragma once

#include <utility>

#include "driver/probe.hpp"
#include "nic/lifetime.hpp"

namespace hns_emu {

/// Which of this process's objects to count.
struct Scope {
  uint64_t file = 0;  // or any
  uint32_t device = kAllDevices;

  bool holds(const Object& object) const;
};

/// Leaves `pinned_bytes` zero.
Usage count_objects(const Scope& scope);
uint64_t pinned_bytes(const Scope& scope = {});

/// The pages that a range touches. Overlapping ranges are each charged in full, as in the kernel.
uint64_t pages_in(uint64_t address, uint64_t size);

/// Pages that are charged to a file, and refunded unless they are handed to an object.
class Charge {
 public:
  Charge(File& file, const Pins& pins);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

  /// Not 0 if the limit forbids it.
  int error() const { return error_; }
  void hand_to(Object& object) { object.pins = std::exchange(pins_, {}); }

 private:
  File& file_;
  Pins pins_;
  int error_ = 0;
};

void refund(File& file, const Pins& pins);

/// As `destroy`, but refunds its pages, and gives EBUSY while other objects depend on this one.
template <class T>
int destroy_unused(File& file, T& object) {
  if (object.users != 0) return EBUSY;
  if (object.domain != kNone) --fabric().domains[object.domain].users;
  refund(file, object.pins);
  destroy(object);
  return 0;
}

/// Turns the kernel's /proc/self/status into one that agrees with the above. Takes the descriptor
/// over, and returns another, or -1.
int amend_status(int fd);

}  // namespace hns_emu
