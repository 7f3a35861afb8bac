#include "recovery/supervisor.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

Supervisor::Supervisor(const transport::DeviceInfo& info, Duration timeout, Poller& poller,
                       const transport::Signal& alarm)
    : poller_(poller), device_(info, alarm), recovery_(*this, timeout, try_to_open()) {}

DeviceRecovery::State Supervisor::try_to_open() {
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
  Time next = recovery_.step(now);
  if (transport::Epoch* epoch = device_.epoch(); epoch && !events_) {
    events_.emplace(poller_, epoch->context().async_fd, EPOLLIN, [epoch] {
      while (epoch->read_event()) {
      }
    });
  }
  for (const auto& connector : connectors_) {
    next = std::min(next, connector->step(poller_.now(), recovery_.obstacle()));
  }
  std::erase_if(connectors_, [](const auto& connector) { return connector->finished(); });
  return std::min(next, serve_pins(poller_.now()));
}

Time Supervisor::serve_pins(Time now) {
  transport::Pins& pins = device_.pins();
  if (!pins.has_requests()) return kNever;
  if (now < pin_retry_at_) return pin_retry_at_;
  // Trouble that has not been seen for a while is over.
  if (now > pin_retry_at_ + 1s) pin_trouble_since_ = kNever;
  if (pins.serve()) {
    pin_trouble_since_ = kNever;
  } else {
    mark<"registering backs off">();
    pin_trouble_since_ = std::min(pin_trouble_since_, now);
    pin_retry_at_ = poller_.now() + backoff(now - pin_trouble_since_);
  }
  for (const auto& connector : connectors_) connector->on_pins_served();
  return kNever;  // A new request has raised the alarm.
}

bool Supervisor::idle() const {
  return connectors_.empty() && recovery_.state() != DeviceRecovery::State::kStopped;
}

const char* Supervisor::reset_cause() {
  transport::Epoch& epoch = *device_.epoch();
  return epoch.resetting() ? epoch.cause() : nullptr;
}

void Supervisor::stop(const char* cause, Time now) {
  for (const auto& connector : connectors_) connector->stop(cause, now);
}

// After a time-out the NIC may not have stopped, so no buffer goes back while it is registered.
void Supervisor::tear_down() {
  events_.reset();
  for (const auto& connector : connectors_) connector->destroy();
  device_.pins().end_epoch();
  for (const auto& connector : connectors_) connector->release();
  device_.close();
}

}  // namespace rebound::recovery
