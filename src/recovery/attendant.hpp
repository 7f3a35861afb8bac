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

  // Returns when to call it again at the latest. `epoch` is probed when work seems stuck.
  Time step(Time now, transport::Epoch* epoch);

 private:
  static constexpr int kQuietTicks = 10;
  static constexpr int kMostPutOff = 3;
  static constexpr int kTicksToDouble = 8;
  static constexpr Duration kSlowTick = 100ms;

  bool program_is_polling() const { return interface_.polls() != polls_ && !interface_.armed(); }
  // One that polls or sends is not made to pay for events: the CQs then stay unarmed.
  bool program_is_away() const {
    return interface_.armed() ||
           (interface_.polls() == polls_ && interface_.bytes_sent() == sent_at_tick_);
  }
  // Each tick takes the program's core for a moment. Those that find nobody waiting slow to 8 ms.
  Duration interval() const { return kTick * (1 << needless_ticks_ / kTicksToDouble); }
  void tick(Time now, transport::Epoch* epoch);

  transport::Interface& interface_;
  bool event_ = false;
  int quiet_ticks_ = kQuietTicks;
  int needless_ticks_ = 0;
  int ticks_put_off_ = 0;
  Time ticked_;
  Time next_tick_ = kNever;
  // As last seen.
  uint64_t polls_ = 0;
  uint64_t traffic_ = 0;
  uint64_t bytes_sent_ = 0;
  uint64_t sent_at_tick_ = 0;
};

}  // namespace rebound::recovery
