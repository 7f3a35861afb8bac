#pragma once

#include <string>

#include "recovery/backoff.hpp"

namespace rebound::recovery {

// What recovery does to a device and to everything on it.
class Nic {
 public:
  // Null until a reset has been noticed.
  virtual const char* reset_cause() = 0;
  virtual void stop(const char* cause, Time now) = 0;
  virtual bool disassociated() = 0;
  // Destroys every queue, and only then drains.
  virtual void tear_down() = 0;
  // Throws while the device is away.
  virtual void reopen() = 0;

 protected:
  ~Nic() = default;
};

// Takes a device through a reset: stop, fence, rebuild. It has no clock, thread or verbs of its
// own.
class DeviceRecovery {
 public:
  enum class State : uint8_t {
    kRunning,
    kStopped,  // A reset has begun, and the NIC may still touch memory.
    kAway,     // Closed, and looking for its successor.
  };

  DeviceRecovery(Nic& nic, Duration timeout, State state)
      : nic_(nic), timeout_(timeout), state_(state) {}

  // Returns when to call it again at the latest.
  Time step(Time now);

  // While it is paused, a device that has closed stays so.
  void set_paused(bool paused);
  // For a pause, once every queue has been fenced.
  void close();

  // The device may be back.
  void on_news() { reopening_.reset(); }

  Duration timeout() const { return timeout_; }
  State state() const { return state_; }
  // Why it is not running.
  const std::string& obstacle() const { return obstacle_; }

 private:
  Nic& nic_;
  const Duration timeout_;
  State state_;
  bool paused_ = false;
  Time since_ = kNever;
  Backoff reopening_;
  std::string obstacle_;
};

}  // namespace rebound::recovery
