#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "recovery/connector.hpp"
#include "recovery/device_recovery.hpp"
#include "recovery/lookout.hpp"

namespace rebound::recovery {

// One device and the interfaces on it. Any thread may make it and use device() and commons();
// the rest is for the background thread.
class Supervisor final : private Nic {
 public:
  // Opens the device if it can, and otherwise starts in an outage.
  Supervisor(const transport::DeviceInfo& info, Duration timeout, Poller& poller,
             const transport::Signal& alarm);

  transport::Device& device() { return device_; }
  Commons& commons() { return commons_; }

  void add(std::unique_ptr<Connector> connector) {
    connectors_.emplace_back(std::move(connector))->start();
  }
  void break_links(const std::vector<uint64_t>& generations, const FenceWaiter& waiter, Time now) {
    for (const auto& connector : connectors_) connector->break_links(generations, waiter, now);
  }
  // Returns when to call it again at the latest.
  Time step(Time now);
  // Whether it can go: closing a device in mid-reset would block.
  bool idle() const;
  // For any thread: the process is about to exit, so nothing may be put off.
  void hurry() { hurried_ = true; }

 private:
  DeviceRecovery::State try_to_open();
  void take_news(Time now);
  std::optional<Lookout::Topic> awaited() const;
  Time serve_pins(Time now);
  Time sweep(Time now);

  const char* reset_cause() override;
  void stop(const char* cause, Time now) override;
  bool disassociated() override { return device_.epoch()->disassociated(); }
  void tear_down() override;
  void reopen() override;

  Poller& poller_;
  transport::Device device_;
  Commons commons_;
  DeviceRecovery recovery_;
  std::optional<Poller::Watch> events_;
  Lookout lookout_{poller_};
  Backoff pinning_;
  Time reopened_at_;
  Time sweep_at_;
  std::atomic<bool> hurried_ = false;
  std::vector<std::unique_ptr<Connector>> connectors_;
};

}  // namespace rebound::recovery
