// What every kind of fault is given, and what it reports.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "nic/fabric.hpp"
#include "supervisor/sysfs.hpp"

namespace hns_emu {

/// Random choices that depend on the seed alone, not on the standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// A number from 0 to `end` - 1.
  uint32_t below(uint64_t end) { return static_cast<uint32_t>(engine_() % end); }
  uint64_t bits() { return engine_(); }
  bool one_in(uint32_t cases) { return below(cases) == 0; }

  Time between(Time low, Time high) {
    return low + Time(engine_() % static_cast<uint64_t>((high - low).count() + 1));
  }

  /// A generator of its own for something that draws an unknown number of times.
  Random split() { return Random(engine_()); }

 private:
  std::mt19937_64 engine_;
};

/// What a fault did to work requests.
struct Damage {
  uint64_t in_flight = 0;
  uint64_t acked_lost = 0;
  uint64_t landed_late = 0;
};

struct Fault {
  std::span<DeviceFiles> devices;
  uint32_t target;
  Time length;
  /// How long it waits for work to catch, while nobody can see it yet.
  Time window;
  Random random;
  /// Set for every second fault of a kind. Kinds that have two forms take them in turn.
  bool is_second;
  /// To be called once, when new work meets the fault.
  std::function<void()> announce;

  Time start = kNever;
  Damage damage;
  std::vector<std::pair<const char*, std::string>> words;
  std::vector<std::pair<const char*, uint64_t>> numbers;

  Device& device() const { return fabric().devices[target]; }

  /// A random part of the fault's length.
  Time share(int low_percent, int high_percent) {
    return random.between(length * low_percent / 100, length * high_percent / 100);
  }

  /// Adds a field to the fault's line in the log.
  void note(const char* name, std::string word) { words.emplace_back(name, std::move(word)); }
  void note(const char* name, uint64_t number) { numbers.emplace_back(name, number); }
};

/// How long a fault that has caught work stays unseen, to catch more.
inline Time draw_linger(Random& random) {
  return random.between(std::chrono::microseconds(200), std::chrono::milliseconds(2));
}

// A fault waits only through these two, which return false at once if it has to hurry to its end.

bool sleep_until(Time deadline);
/// Returns whether `condition` came true. Whoever makes it so rings `Orders::stir`.
bool wait_until(Time deadline, const std::function<bool()>& condition);

/// The devices that have not failed for good.
std::vector<uint32_t> working_devices();

}  // namespace hns_emu
