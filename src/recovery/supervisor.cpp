#include "recovery/supervisor.hpp"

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
  return next;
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
