#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <unordered_map>

#include "recovery/attendant.hpp"
#include "recovery/commons.hpp"
#include "recovery/graveyard.hpp"
#include "recovery/peer.hpp"
#include "recovery/poller.hpp"

namespace rebound::recovery {

// Everything that the background thread does for one interface.
class Connector {
 public:
  struct Options {
    transport::BufferLayout layout;
    Duration timeout;
    bool share_receives;
  };

  Connector(transport::Device& device, const transport::Port& port, const Options& options,
            std::unique_ptr<Control> control, Poller& poller, Commons& commons);

  // For any thread.

  transport::Interface& interface() { return interface_; }
  const protocol::InterfaceAddress& address() const { return control_->address(); }
  // Starts to close. The future is ready once every log is empty and every peer has been told.
  std::shared_future<void> close();
  // The program has no more use for it.
  void disown() { disowned_ = true; }

  // For the background thread.

  // Starts to answer calls.
  void start();
  // Returns when to call it again at the latest. `obstacle` says why the device is not running.
  Time step(Time now, const std::string& obstacle);

  // The steps of a fence over all its hardware, in order.
  void stop(const std::string& cause, Time now);
  bool destroy();  // False if a QP is still there.
  void release();

  void break_links(const std::vector<uint64_t>& generations, const FenceWaiter& waiter, Time now);

  void on_pins_served();
  // A port or an address has changed, so whatever has been failing is tried again at once.
  void on_news(Time now);

  bool finished() const {
    return disowned_ && lingered_ && !links_.queues() && !site_.agenda.has_ready();
  }

 private:
  Time keep_queues(Time now);
  void take_notices(Time now);
  void check_peers(Time now);
  Time keep_route(Time now);
  void wake_stalled();
  Time step_peers(Time now);
  Peer& adopt(std::shared_ptr<transport::Channel> channel, Time now);
  void bury(Peer& peer, Time now);
  protocol::Greeting answer(const protocol::Greeting& greeting, Time now);

  transport::Interface interface_;
  const std::unique_ptr<Control> control_;
  Poller& poller_;
  Links links_;
  Site site_;
  Attendant attendant_{interface_};
  std::optional<Poller::Watch> completion_events_;

  bool stopped_ = false;  // The queues wait for their fence.
  Time stopped_at_;
  Time built_at_;
  uint32_t epoch_id_ = 0;  // Trouble starts afresh with each.
  Backoff queues_retry_;
  Backoff route_retry_;

  std::unordered_map<uint64_t, std::unique_ptr<Peer>> peers_;  // By token.
  std::unordered_map<uint64_t, Peer*> by_generation_;          // Until they are buried.
  protocol::List<Peer, Rota> rota_;
  size_t checks_due_ = 0;
  Graveyard ended_;

  std::atomic<bool> close_requested_ = false;
  std::atomic<bool> disowned_ = false;
  bool lingered_ = false;
  std::promise<void> linger_promise_;
  const std::shared_future<void> linger_future_ = linger_promise_.get_future();
};

}  // namespace rebound::recovery
