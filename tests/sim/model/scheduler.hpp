#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <queue>
#include <string>
#include <vector>

#include "protocol/marks.hpp"
#include "transport/clock.hpp"

namespace sim {

using rebound::mark;
using rebound::transport::Duration;
using rebound::transport::kNever;
using rebound::transport::Time;
using namespace std::chrono_literals;

// The standard distributions differ between libraries, and a seed must mean one run everywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) { state_ = next(); }

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  uint32_t below(uint64_t limit) { return static_cast<uint32_t>((next() >> 32) * limit >> 32); }
  // Never, if `odds` is zero.
  bool one_in(uint32_t odds) { return odds != 0 && below(odds) == 0; }
  // Each order of magnitude is as likely as the next. `least` is not zero.
  uint64_t spread(uint64_t least, uint64_t most);
  Duration spread(Duration least, Duration most) {
    return Duration(spread(least.count(), most.count()));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class Container>
  auto& among(Container& items) {
    return items[below(items.size())];
  }

 private:
  uint64_t state_;
};

struct Process;
struct Stack;

// A simulated thread. It runs until it waits.
struct Fiber {
  std::string name;
  Process* process = nullptr;
  std::function<void()> body;
  Stack* stack = nullptr;
  Time stopped_until;     // As by SIGSTOP.
  uint64_t ticket = 0;    // Of the one event that may resume it.
  Time wakes_at;          // When that is due.
  bool wakeable = false;  // It is in wait(), not in sleep().
  int naps = 0;
  Duration* cpu_time = nullptr;  // Where to add the real time that it runs for.
};

// The clock, the fibers and the dice of one run. Only one exists at a time.
class Scheduler {
 public:
  using Tracer = std::function<void(const std::string& line)>;

  Scheduler(uint64_t seed, Tracer tracer);
  ~Scheduler();
  static Scheduler* current() { return instance; }

  Time now() const { return now_; }
  Random& random() { return random_; }
  // Null inside an event.
  Fiber* running() const { return running_; }

  void after(Duration delay, std::function<void()> event);
  Fiber& spawn(std::string name, Process* process, std::function<void()> body);
  // Ends a wait(), after `delay`.
  void wake(Fiber& fiber, Duration delay);
  // Runs until `last` returns. False if a violation came first: the fibers are then left where they
  // stand, so what they refer to must never be destroyed.
  bool run(const Fiber& last);
  // For a large run, which would otherwise seem to go round in circles.
  void allow_steps(uint64_t more) { steps_left_ += more; }

  // For the running fiber.
  void spend(Duration time);  // Without letting anything else happen.
  void sleep(Duration time);
  void wait(Time deadline);
  // While it spins on a lock. Each in a row is longer, so that a long wait costs few events.
  void nap();

  bool tracing() const { return static_cast<bool>(tracer_); }
  void trace(const std::string& text);
  // Ends the run. In a fiber it does not return.
  void violate(const std::string& what);
  const std::string& violation() const { return violation_; }

 private:
  struct Event {
    Time at;
    uint64_t ticket;
    Fiber* fiber;
    size_t action;

    bool operator<(const Event& other) const {
      return at != other.at ? at > other.at : ticket > other.ticket;
    }
  };

  static inline Scheduler* instance = nullptr;

  static void run_fibers();
  void schedule(Fiber& fiber, Time at);
  void resume(Fiber& fiber);
  void suspend(Time until, bool wakeable);
  void count_step();

  Random random_;
  Tracer tracer_;
  Time now_;
  uint64_t tickets_ = 0;
  uint64_t steps_left_ = 20'000'000;
  std::priority_queue<Event> events_;
  std::vector<std::function<void()>> actions_;
  std::vector<size_t> free_actions_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  Fiber* running_ = nullptr;
  std::string violation_;
};

inline Scheduler& scheduler() {
  return *Scheduler::current();
}
inline Time now() {
  return scheduler().now();
}
inline Random& dice() {
  return scheduler().random();
}

// Of the real thread. It may be shown, but must not decide anything.
Duration cpu_time();

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

}  // namespace sim

// Macros, so that a run that passes builds no text.
#define SIM_TRACE(...) \
  (sim::scheduler().tracing() ? sim::scheduler().trace(sim::format(__VA_ARGS__)) : void())
#define SIM_REQUIRE(holds, ...) \
  ((holds) ? void() : sim::scheduler().violate(sim::format(__VA_ARGS__)))
