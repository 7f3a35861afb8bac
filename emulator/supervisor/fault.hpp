// What every kind of fault is given, and what it reports.
#pragma once

#include <cstdint>
#include <functional>
#include <random>

#include "nic/sync.hpp"
#include "supervisor/sysfs.hpp"

namespace hns_emu {

/// Random choices that depend on the seed alone, not on the standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// A number from 0 to `end` - 1.
  uint32_t below(uint64_t end) { return static_cast<uint32_t>(engine_() % end); }
  bool one_in(uint32_t cases) { return below(cases) == 0; }

  Time between(Time low, Time high) {
    return low + Time(engine_() % static_cast<uint64_t>((high - low).count() + 1));
  }

  /// A generator of its own for something that draws an unknown number of times.
  Random split() { return Random(engine_()); }

 private:
  std::mt19937_64 engine_;
};

struct Fault {
  DeviceFiles& target;
  Time length;
  Random random;
  /// To be called once new work meets the fault.
  std::function<void()> announce;
};

/// A fault's sleep. Returns false, at once, if the fault has to hurry to its end.
bool sleep_until(Time deadline);

/// What a fault did to work requests.
struct Damage {
  uint64_t in_flight = 0;
  uint64_t acked_lost = 0;
  uint64_t landed_late = 0;
};

struct FaultReport {
  Time start;
  Time end;
  Damage damage;
};

}  // namespace hns_emu
