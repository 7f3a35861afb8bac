#pragma once

#include "recovery/backoff.hpp"
#include "transport/interface.hpp"

namespace rebound::recovery {

// Stands in for a program that has stopped polling, and runs the interface's timer. It ticks while
// traffic is recent, and otherwise waits for completion events.
class Attendant {
 public:
  static constexpr Duration kTick = 1ms;

  explicit Attendant(transport::Interface& interface) : interface_(interface) {}

  // A completion event has come, or the CQs are new: either way they are not armed.
  void on_event() { event_ = true; }
  bool has_event() const { return event_; }

  // Returns when to call it again at the latest.
  Time step(Time now);

 private:
  static constexpr int kQuietTicks = 10;
  static constexpr int kMostPutOff = 3;
  static constexpr int kTicksToDouble = 8;
  static constexpr Duration kSlowTick = 100ms;
  static constexpr Duration kSeldom = 100us;

  // Of a tick: left to the program, or else whether work remains.
  enum class Outcome : uint8_t { kLeft, kOutstanding, kDone };

  // The interface's counts at the last tick.
  struct Seen {
    uint64_t polls = 0;
    uint64_t traffic = 0;
    uint64_t bytes_sent = 0;
    uint64_t demands = 0;
  };

  // Each tick takes the program's core for a moment. While no peer has to wait, they slow to 8 ms.
  Duration interval() const { return kTick * (1 << needless_ticks_ / kTicksToDouble); }
  bool program_is_polling(Time now) const;
  bool needs_events(Time now) const;
  void tick(Time now);
  Outcome stand_in(Time now, bool quiet);

  transport::Interface& interface_;
  bool event_ = false;
  int quiet_ticks_ = kQuietTicks;
  int needless_ticks_ = 0;
  int ticks_put_off_ = 0;
  Time ticked_;
  Time next_tick_ = kNever;
  Seen seen_;
  uint64_t bytes_counted_ = 0;
};

}  // namespace rebound::recovery
