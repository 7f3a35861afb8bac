#include "recovery/attendant.hpp"

#include "recovery/counters.hpp"

namespace rebound::recovery {

Time Attendant::step(Time now) {
  const bool event = std::exchange(event_, false);
  if (event) {
    const std::lock_guard lock(interface_.lock());
    interface_.serve(false);  // Answers go out first.
    if (needs_events(now)) interface_.serve(true);
  }
  if (now >= next_tick_) tick(now);
  if (event || interface_.traffic() != seen_.traffic) {
    if (quiet_ticks_ == kQuietTicks && now - ticked_ > kSlowTick) needless_ticks_ = 0;
    quiet_ticks_ = 0;
    next_tick_ = std::min(next_tick_, now + interval());
  }
  const uint64_t bytes_sent = interface_.bytes_sent();
  counters().bytes_sent += bytes_sent - std::exchange(bytes_counted_, bytes_sent);
  return next_tick_;
}

// Polls that are far apart would keep a peer waiting for longer than this thread does.
bool Attendant::program_is_polling(Time now) const {
  return !interface_.armed() &&
         interface_.polls() - seen_.polls > static_cast<uint64_t>((now - ticked_) / kSeldom);
}

// A program that polls is not made to pay for events, nor one that calls in and is asked nothing.
bool Attendant::needs_events(Time now) const {
  if (program_is_polling(now)) return false;
  const bool away =
      interface_.polls() == seen_.polls && interface_.bytes_sent() == seen_.bytes_sent;
  return away || interface_.armed() || interface_.demands() != seen_.demands;
}

void Attendant::tick(Time now) {
  const uint64_t traffic = interface_.traffic();
  const uint64_t polls = interface_.polls();
  quiet_ticks_ = traffic != seen_.traffic ? 0 : std::min(quiet_ticks_ + 1, kQuietTicks);
  const bool quiet = quiet_ticks_ == kQuietTicks;
  const bool polling = program_is_polling(now);
  const bool unasked = interface_.demands() == seen_.demands && !interface_.armed();
  const bool copes = polling || (polls != seen_.polls && unasked);
  const Outcome outcome = copes && !quiet ? Outcome::kLeft : stand_in(now, quiet);
  if (outcome == Outcome::kLeft) interface_.request_tick(now);

  const uint64_t demands = interface_.demands();
  const bool needed = !polling && demands != seen_.demands;
  needless_ticks_ = needed ? 0 : std::min(needless_ticks_ + 1, 3 * kTicksToDouble);
  seen_ = {polls, traffic, interface_.bytes_sent(), demands};
  ticked_ = now;
  next_tick_ = now + interval();
  if (!quiet || outcome == Outcome::kLeft) return;
  next_tick_ = outcome == Outcome::kOutstanding ? now + kSlowTick : kNever;
  // Without a reset page, this is the earliest that a reset shows.
  if (outcome == Outcome::kOutstanding) interface_.probe();
}

Attendant::Outcome Attendant::stand_in(Time now, bool quiet) {
  // A program that is within a call is not away, and it may need this core to finish.
  std::unique_lock lock(interface_.lock(), std::try_to_lock);
  if (!lock && ++ticks_put_off_ <= kMostPutOff) return Outcome::kLeft;
  if (!lock) lock.lock();
  ticks_put_off_ = 0;
  if (quiet) interface_.doze();
  interface_.tick(now);
  interface_.serve(quiet || needs_events(now));
  return interface_.needs_timer() ? Outcome::kOutstanding : Outcome::kDone;
}

}  // namespace rebound::recovery
