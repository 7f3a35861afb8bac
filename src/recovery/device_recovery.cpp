#include "recovery/device_recovery.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

void DeviceRecovery::set_paused(bool paused) {
  paused_ = paused;
  reopening_.reset();
}

void DeviceRecovery::close() {
  if (state_ != State::kRunning || nic_.reset_cause()) return;
  mark<"a paused device is closed">();
  nic_.tear_down();
  state_ = State::kAway;
}

Time DeviceRecovery::step(Time now) {
  if (state_ == State::kRunning) {
    const char* cause = nic_.reset_cause();
    if (!cause) return kNever;
    state_ = State::kStopped;
    obstacle_ = std::string("the reset never finished (") + cause + ')';
    nic_.stop(cause, now);
  }
  since_ = std::min(since_, now);

  if (state_ == State::kStopped) {
    // The page, DEVICE_FATAL and a successful destroy can all come while the NIC still runs. One
    // that hangs for good never gives the proof, and closing it is then all that can be done.
    if (!nic_.disassociated() && now - since_ < timeout_) return now + backoff(now - since_);
    if (now - since_ >= timeout_) {
      mark<"a device is closed at the time-out">();
      warn("closing a device, as " + obstacle_ + "; that takes seconds for each queue and region");
    }
    nic_.tear_down();
    state_ = State::kAway;
  }

  if (paused_) {
    since_ = kNever;
    obstacle_ = "the device is paused";
    return kNever;
  }
  if (!reopening_.due(now)) return reopening_.retry_at();
  try {
    nic_.reopen();
  } catch (const std::exception& error) {
    if (now - since_ < timeout_) {
      obstacle_ = "the device has not come back (" + as_obstacle(error) + ')';
    }
    return reopening_.fail(now);
  }
  state_ = State::kRunning;
  since_ = kNever;
  reopening_.reset();
  obstacle_.clear();
  return now;
}

}  // namespace rebound::recovery
