#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "recovery/connector.hpp"
#include "recovery/device_recovery.hpp"
#include "recovery/lookout.hpp"

namespace rebound::recovery {

// One device, the interfaces whose home it is, and the rails on it. Any thread may make it and use
// device() and berth(); the rest is for the background thread.
class Supervisor final : private Nic {
 public:
  // Opens the device if it can, and may, and otherwise starts in an outage.
  Supervisor(const transport::DeviceInfo& info, Duration timeout, Poller& poller,
             const transport::Signal& alarm, bool paused = false);

  transport::Device& device() { return device_; }
  Berth berth(const transport::Port& port) { return {device_, commons_, port}; }

  void add(std::unique_ptr<Connector> connector) {
    connectors_.emplace_back(std::move(connector))->start();
  }
  void break_links(const std::vector<uint64_t>& generations, const FenceWaiter& waiter, Time now) {
    for (const auto& connector : connectors_) connector->break_links(generations, waiter, now);
  }
  // Returns when to call it again at the latest.
  Time step(Time now);
  // Has every link leave the device, and closes it until resume().
  void pause();
  void resume();
  // Whether a pause has taken hold: the device is closed, and peers know why, if they can be told.
  bool at_rest(Time now);
  // Whether it can go: closing a device in mid-reset would block.
  bool idle() const;
  // Without closing them. Their rails may be on other devices, whose supervisors can then go.
  void drop_interfaces() { connectors_.clear(); }
  // For any thread: the process is about to exit, so nothing may be put off.
  void hurry() { hurried_ = true; }

 private:
  DeviceRecovery::State try_to_open(bool paused);
  template <class Test>
  bool any_rail(Test test) const;
  Time keep_pause(Time now);
  bool has_told_peers(Time now) const;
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
  bool warned_of_limit_ = false;
  bool stirred_ = false;  // Rails have news that their interfaces may have been stepped without.
  Time tell_until_;
  Time reopened_at_;
  Time sweep_at_;
  std::atomic<bool> hurried_ = false;
  std::vector<std::unique_ptr<Connector>> connectors_;
};

}  // namespace rebound::recovery
