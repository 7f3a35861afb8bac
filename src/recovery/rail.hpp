#pragma once

#include <optional>

#include "protocol/standing.hpp"
#include "recovery/commons.hpp"
#include "recovery/links.hpp"
#include "recovery/poller.hpp"
#include "recovery/probation.hpp"

namespace rebound::recovery {

// A port that an interface may use. All that it refers to outlives the interface.
struct Berth {
  transport::Device& device;
  Commons& commons;
  const transport::Port& port;
};

struct Stalled;  // Waits for a rail's queues, or its port.
struct Stallable : Agenda::Task, protocol::Hook<Stalled> {
  using Task::Task;
};

// One port as an interface uses it: keeps its shared queues, and judges its health.
class Rail final : public protocol::Hook<Rail> {
 public:
  // The interface, for the sake of its links on the rail.
  class Owner {
   public:
    // The steps of a fence over all of them, in order.
    virtual void stop_links(Rail& rail, const std::string& cause, Time now) = 0;
    virtual bool destroy_links(Rail& rail) = 0;  // False if a QP is still there.
    virtual void release_links(Rail& rail, bool proven) = 0;

    virtual void on_health(protocol::Health before, protocol::Health after, Time now) = 0;
    virtual void on_news(Time now) = 0;
    virtual void on_completion_event() = 0;
    virtual void on_pins_served() = 0;
    // Whether every peer has heard what it waits for.
    virtual bool has_told_peers() const = 0;

   protected:
    ~Owner() = default;
  };

  struct Options {
    Duration timeout;
    Duration failback_delay;
    bool share_receives;
    bool home;
    bool watched;  // The interface has other rails, so a port that goes down must be noticed.
  };

  Rail(Owner& owner, transport::Interface& interface, const Berth& berth, const Options& options,
       Poller& poller);

  Owner& owner() const { return owner_; }
  Commons& commons() const { return commons_; }
  Links& links() { return links_; }
  const std::string& name() const { return links_.port().name; }
  const protocol::RailState& state() const { return state_; }
  bool watched() const { return options_.watched; }
  bool running() const { return links_.running(); }
  bool has_device() const { return working_epoch() != nullptr; }
  bool has_queues() const { return links_.queues() != nullptr; }
  // Why there are no queues.
  const std::string& obstacle() const { return obstacle_; }
  // Null unless its device has been found to be resetting.
  const char* probe() const;

  // Returns when to call it again at the latest.
  Time step(Time now);
  // Brings state() up to date.
  void assess(Time now);
  // A link needs the queues. If they are not running afterwards, its peer stalls.
  void prepare(Time now);
  void stall(Stallable& peer) { stalled_.push_back_once(peer); }
  // Something has gone wrong that the port may be the cause of.
  void suspect() { suspect_ = watched(); }
  // On some kernels a reset shows at first only as a port that is down, and verbs then block.
  void vet(Time now);
  // The interface has closed.
  void close(Time now);

  // For the device's supervisor. The first three are the steps of a fence, in order.
  void stop(const std::string& cause, Time now);
  bool destroy();  // False if a QP is still there.
  void release(bool proven = true);
  void on_news(Time now);

 private:
  Time keep_queues(Time now);
  bool wants_queues(Time now) const;
  void build_queues();
  Time keep_route(Time now);
  void wake_stalled();
  transport::Epoch* working_epoch() const;

  Owner& owner_;
  Commons& commons_;
  Poller& poller_;
  const Options options_;
  Links links_;
  std::optional<Poller::Watch> completion_events_;
  protocol::List<Stallable, Stalled> stalled_;
  protocol::RailState state_;
  Probation probation_;
  std::string obstacle_;

  bool stopped_ = false;  // The queues wait for their fence.
  bool failing_ = false;  // They cannot be made, or fenced.
  bool suspect_ = false;
  bool closed_ = false;
  bool had_links_ = false;
  Time stopped_at_;
  Time built_at_;
  std::optional<Time> used_at_;
  Time vet_at_;
  uint32_t epoch_id_ = 0;  // Trouble starts afresh with each.
  Backoff queues_retry_;
  Backoff route_retry_;
};

}  // namespace rebound::recovery
