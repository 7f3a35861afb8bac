#pragma once

#include <memory>

#include "transport/epoch.hpp"
#include "transport/pins.hpp"
#include "transport/port.hpp"
#include "transport/regions.hpp"

namespace rebound::transport {

// A NIC across its resets. After start-up, only the background thread opens and closes it.
class Device {
 public:
  // Raising `alarm` wakes the background thread.
  Device(DeviceInfo info, const Signal& alarm) : info_(std::move(info)), alarm_(alarm) {}
  ~Device() { pins_->end_epoch(); }

  const DeviceInfo& info() const { return info_; }
  const Signal& alarm() const { return alarm_; }
  Pins& pins() { return *pins_; }
  Regions& regions() { return regions_; }

  // Null while it is closed.
  Epoch* epoch() const { return epoch_.get(); }

  void open() {
    epoch_ = std::make_shared<Epoch>(info_.guid, alarm_);
    pins_->begin_epoch(epoch_);
  }
  // Every queue must be gone, and the pins must have ended or retired their epoch.
  void close() { epoch_.reset(); }

 private:
  const DeviceInfo info_;
  const Signal& alarm_;
  std::shared_ptr<Epoch> epoch_;
  const std::shared_ptr<Pins> pins_ = std::make_shared<Pins>(alarm_);
  Regions regions_{*pins_};
};

}  // namespace rebound::transport
