#include "recovery/supervisor.hpp"

#include <functional>

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {
namespace {

// Old registrations that are freed between two looks at everything else.
constexpr size_t kSlice = 8;
// How long the sweep leaves to the replay.
constexpr Duration kRest = 100ms;
// How long a pause waits for peers that do not answer.
constexpr Duration kTelling = 2s;

}  // namespace

Supervisor::Supervisor(const transport::DeviceInfo& info, Duration timeout, Poller& poller,
                       const transport::Signal& alarm, bool paused)
    : poller_(poller), device_(info, alarm), recovery_(*this, timeout, try_to_open(paused)) {
  recovery_.set_paused(commons_.paused = paused);
}

template <class Test>
bool Supervisor::any_rail(Test test) const {
  const Rail* rail = commons_.rails.front();
  while (rail && !std::invoke(test, *rail)) rail = commons_.rails.after(*rail);
  return rail != nullptr;
}

DeviceRecovery::State Supervisor::try_to_open(bool paused) {
  if (paused) return DeviceRecovery::State::kAway;
  try {
    device_.open();
    return DeviceRecovery::State::kRunning;
  } catch (const std::system_error& error) {
    REBOUND_LOG(DIAG, device_.info().name + " will be opened later: " + error.what());
    return DeviceRecovery::State::kAway;
  }
}

Time Supervisor::step(Time now) {
  poller_.limit_steps(recovery_.timeout() / 4);
  take_news(now);
  Time next = recovery_.step(now);
  if (commons_.obstacle != recovery_.obstacle()) commons_.obstacle = recovery_.obstacle();
  if (transport::Epoch* epoch = device_.epoch(); epoch && !events_) {
    events_.emplace(poller_, epoch->context().async_fd, EPOLLIN, [epoch] {
      while (epoch->read_event()) {
      }
    });
  }
  for (const auto& connector : connectors_) {
    next = std::min(next, connector->step(poller_.now()));
  }
  // Another device may be left without a user.
  const auto finished = [](const auto& connector) { return connector->finished(); };
  if (std::erase_if(connectors_, finished) != 0) next = now;
  if (commons_.paused) next = std::min(next, keep_pause(poller_.now()));
  next = std::min(next, serve_pins(poller_.now()));
  now = poller_.now();
  if (std::exchange(stirred_, false) && any_rail(&Rail::watched)) next = now;
  const std::optional<Lookout::Topic> topic = awaited();
  const bool guards_port = topic == Lookout::Topic::kPorts && any_rail(&Rail::watched);
  return std::min({next, lookout_.step(topic, guards_port, now), sweep(now)});
}

void Supervisor::pause() {
  if (std::exchange(commons_.paused, true)) return;
  recovery_.set_paused(true);
  tell_until_ = kNever;
  stirred_ = true;
}

void Supervisor::resume() {
  recovery_.set_paused(commons_.paused = false);
  stirred_ = true;
}

// Deregistering can take the thread for seconds, so the peers and the moves come first.
Time Supervisor::keep_pause(Time now) {
  if (any_rail(&Rail::has_queues)) return kNever;
  tell_until_ = std::min(tell_until_, now + kTelling);
  if (has_told_peers(now)) recovery_.close();
  return now < tell_until_ ? tell_until_ : kNever;
}

bool Supervisor::has_told_peers(Time now) const {
  return now >= tell_until_ || !any_rail([](const Rail& rail) {
           return rail.state().health != protocol::Health::kPaused ||
                  !rail.owner().has_told_peers();
         });
}

bool Supervisor::at_rest(Time now) {
  return commons_.paused && !device_.epoch() && !device_.pins().needs_sweeping() &&
         has_told_peers(now);
}

void Supervisor::take_news(Time now) {
  const bool from_device = device_.epoch() && device_.epoch()->take_port_news();
  if (!lookout_.take() && !from_device) return;
  recovery_.on_news();
  commons_.rails.for_each([&](Rail& rail) { rail.on_news(now); });
  stirred_ = true;
}

std::optional<Lookout::Topic> Supervisor::awaited() const {
  if (commons_.paused) return std::nullopt;
  if (recovery_.state() == DeviceRecovery::State::kAway) return Lookout::Topic::kDevices;
  if (recovery_.state() == DeviceRecovery::State::kRunning &&
      (commons_.outage.ongoing() || any_rail(&Rail::watched))) {
    return Lookout::Topic::kPorts;
  }
  return std::nullopt;
}

Time Supervisor::serve_pins(Time now) {
  transport::Pins& pins = device_.pins();
  if (!pins.has_requests()) return kNever;
  if (!pinning_.due(now)) return pinning_.retry_at();
  // Trouble that has not been seen for a while is over.
  if (now > pinning_.retry_at() + 1s) pinning_.reset();
  if (pins.serve()) {
    pinning_.reset();
  } else {
    mark<"registering backs off">();
    pinning_.fail(poller_.now());
    if (pins.twin_over_limit() && !std::exchange(warned_of_limit_, true)) {
      warn("traffic waits for its other device: on " + device_.info().name + " as well, " +
           explain(transport::Pinning::kOverLimit));
    }
  }
  commons_.rails.for_each([](const Rail& rail) { rail.owner().on_pins_served(); });
  return kNever;  // A new request has raised the alarm.
}

// It runs while the device is away, and gives way to the links once that is back. Not for ever, as
// they may lack the very descriptors that the retired epoch holds.
Time Supervisor::sweep(Time now) {
  transport::Pins& pins = device_.pins();
  if (!pins.needs_sweeping()) return kNever;
  if (device_.epoch() && commons_.outage.ongoing() &&
      now - reopened_at_ < recovery_.timeout() / 4) {
    sweep_at_ = now + kRest;
  }
  if (now < sweep_at_ && !hurried_) return sweep_at_;
  pins.sweep(kSlice);
  return now;
}

bool Supervisor::idle() const {
  return commons_.rails.empty() && recovery_.state() != DeviceRecovery::State::kStopped;
}

const char* Supervisor::reset_cause() {
  transport::Epoch& epoch = *device_.epoch();
  return epoch.resetting() ? epoch.cause() : nullptr;
}

void Supervisor::stop(const char* cause, Time now) {
  commons_.rails.for_each([&](Rail& rail) { rail.stop(cause, now); });
  stirred_ = true;
}

// After a time-out or a failed destroy the NIC may not have stopped, so then no buffer goes back
// while it is registered.
void Supervisor::tear_down() {
  events_.reset();
  bool destroyed = true;
  commons_.rails.for_each([&](Rail& rail) { destroyed = rail.destroy() && destroyed; });
  transport::Pins& pins = device_.pins();
  destroyed&& disassociated() && !hurried_ ? pins.retire_epoch() : pins.end_epoch();
  pins.sweep(kSlice);
  commons_.rails.for_each([](Rail& rail) { rail.release(); });
  device_.close();
  stirred_ = true;
}

void Supervisor::reopen() {
  device_.open();
  reopened_at_ = poller_.now();
  sweep_at_ = reopened_at_ + kRest;
}

}  // namespace rebound::recovery
