#include "recovery/attendant.hpp"

#include "recovery/counters.hpp"

namespace rebound::recovery {

Time Attendant::step(Time now, transport::Epoch* epoch) {
  const bool event = std::exchange(event_, false);
  if (event) {
    const bool wait = program_is_away();
    const std::lock_guard lock(interface_.lock());
    interface_.serve(wait);
  }
  if (now >= next_tick_) tick(now, epoch);
  if (event || interface_.traffic() != traffic_) {
    if (quiet_ticks_ == kQuietTicks && now - ticked_ > kSlowTick) needless_ticks_ = 0;
    quiet_ticks_ = 0;
    next_tick_ = std::min(next_tick_, now + interval());
  }
  const uint64_t bytes_sent = interface_.bytes_sent();
  counters().bytes_sent += bytes_sent - std::exchange(bytes_sent_, bytes_sent);
  return next_tick_;
}

void Attendant::tick(Time now, transport::Epoch* epoch) {
  const bool polling = program_is_polling();
  const bool away = program_is_away();
  polls_ = interface_.polls();
  sent_at_tick_ = interface_.bytes_sent();
  const uint64_t traffic = interface_.traffic();
  quiet_ticks_ =
      std::exchange(traffic_, traffic) != traffic ? 0 : std::min(quiet_ticks_ + 1, kQuietTicks);
  const bool quiet = quiet_ticks_ == kQuietTicks;
  ticked_ = now;
  needless_ticks_ = std::min(needless_ticks_ + 1, 3 * kTicksToDouble);
  next_tick_ = now + interval();
  if (polling && !quiet) {
    ticks_put_off_ = 0;
    return interface_.request_tick(now);
  }

  // A program that is within a call is not away, and it may need this core to finish.
  std::unique_lock lock(interface_.lock(), std::try_to_lock);
  if (!lock && ++ticks_put_off_ <= kMostPutOff) return interface_.request_tick(now);
  if (!lock) lock.lock();
  ticks_put_off_ = 0;
  if (quiet) interface_.doze();
  if (interface_.serve(false)) {
    needless_ticks_ = 0;
    next_tick_ = now + kTick;
  }
  interface_.tick(now);
  interface_.serve(away || quiet);
  const bool stuck = interface_.needs_timer();
  lock.unlock();
  if (!quiet) return;
  next_tick_ = stuck ? now + kSlowTick : kNever;
  // Without a reset page, this is the earliest that a reset shows.
  if (stuck && epoch) epoch->probe();
}

}  // namespace rebound::recovery
