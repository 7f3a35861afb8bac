#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "recovery/attendant.hpp"
#include "recovery/graveyard.hpp"
#include "recovery/peer.hpp"
#include "recovery/poller.hpp"

namespace rebound::recovery {

// Everything that the background thread does for one interface.
class Connector final : private Rail::Owner {
 public:
  struct Options {
    transport::BufferLayout layout;
    Duration timeout;
    bool share_receives;
    Duration failback_delay;
  };

  // One for each rail, the home first.
  Connector(std::span<const Berth> berths, const Options& options, std::unique_ptr<Control> control,
            Poller& poller);

  // For any thread.

  transport::Interface& interface() { return interface_; }
  const protocol::InterfaceAddress& address() const { return control_->address(); }
  // For a transfer, on any of its rails.
  size_t max_segments() const { return max_segments_; }
  size_t max_transfer() const { return max_transfer_; }
  // Starts to close. The future is ready once every log is empty and every peer has been told.
  std::shared_future<void> close();
  // The program has no more use for it.
  void disown() { disowned_ = true; }

  // For the background thread.

  // Starts to answer calls.
  void start();
  // Returns when to call it again at the latest.
  Time step(Time now);

  void break_links(const std::vector<uint64_t>& generations, const FenceWaiter& waiter, Time now);
  void on_pins_served() override;

  bool finished() const;

 private:
  void stop_links(Rail& rail, const std::string& cause, Time now) override;
  bool destroy_links(Rail& rail) override;
  void release_links(Rail& rail, bool proven) override;
  void on_health(protocol::Health before, protocol::Health after, Time now) override;
  void on_news(Time now) override;
  void on_completion_event() override { attendant_.on_event(); }
  bool has_told_peers() const override;

  void expect_move(Time now);
  Time step_rails(Time now);
  void take_notices(Time now);
  void check_peers(Time now);
  Time step_peers(Time now);
  Peer& adopt(std::shared_ptr<transport::Channel> channel, Time now);
  void bury(Peer& peer, Time now);
  protocol::Greeting answer(const protocol::Greeting& greeting, Time now);

  transport::Interface interface_;
  const std::unique_ptr<Control> control_;
  Poller& poller_;
  Site site_;
  Attendant attendant_{interface_};
  size_t max_segments_ = SIZE_MAX;
  size_t max_transfer_ = SIZE_MAX;

  std::unordered_map<uint64_t, std::unique_ptr<Peer>> peers_;  // By token.
  std::unordered_map<uint64_t, Peer*> by_generation_;          // Until they are buried.
  protocol::List<Peer, Rota> rota_;
  size_t checks_due_ = 0;
  Graveyard ended_;
  Time alert_until_;

  std::atomic<bool> close_requested_ = false;
  std::atomic<bool> disowned_ = false;
  bool lingered_ = false;
  std::promise<void> linger_promise_;
  const std::shared_future<void> linger_future_ = linger_promise_.get_future();
};

}  // namespace rebound::recovery
