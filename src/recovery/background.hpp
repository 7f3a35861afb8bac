#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "recovery/desk.hpp"
#include "recovery/listener.hpp"
#include "recovery/supervisor.hpp"

namespace rebound::recovery {

// The process's one background thread. It starts on first use and is never stopped; it sleeps in
// epoll when there is nothing to do. Its methods are for the program's threads.
class Background {
 public:
  static Background& get();
  // Closes whatever the program left open, so that its last messages arrive.
  static void linger_at_exit();

  // The thread owns what these point to, and destroys it when that is safe.
  struct GiveBack {
    void operator()(Supervisor* supervisor) const { background->release(*supervisor); }
    void operator()(Connector* connector) const { background->close(*connector); }

    Background* background;
  };
  using Supervised = std::unique_ptr<Supervisor, GiveBack>;
  using Opened = std::unique_ptr<Connector, GiveBack>;  // Giving it back lingers.

  // Every user of a device shares one Supervisor.
  Supervised supervise(const transport::DeviceInfo& info, Duration timeout);
  // The first berth is the supervisor's. Listens on `hosts`, which has those of all the berths, at
  // one of `ports`, unless the process listens there already.
  Opened open(Supervisor& supervisor, std::span<const Berth> berths,
              const std::set<protocol::Ip>& hosts, PortRange ports,
              const Connector::Options& options);
  // Returns once the links that these channels have now are fenced.
  void break_links(Supervisor& supervisor, const std::vector<uint64_t>& generations);

 private:
  struct Shared {
    uint64_t guid() const { return supervisor->device().info().guid; }

    std::unique_ptr<Supervisor> supervisor;
    int users;
  };

  Background();

  void release(const Supervisor& supervisor) noexcept;
  void close(Connector& connector) noexcept;
  void finish_sweeps();
  Supervisor* find(uint64_t guid) const;  // With the mutex held.

  void open_desk();
  Desk::Outcome obey(const Desk::Words& request);
  std::set<uint64_t> devices_called(const std::string& name, bool resuming);
  void pause(uint64_t guid, const std::string& name);
  std::optional<Desk::Words> outcome_of_pause(uint64_t guid, Time now);
  const char* resume(const std::set<uint64_t>& guids);

  [[noreturn]] void run();
  Time step();
  bool in_forked_child() const { return getpid() != owner_; }

  const pid_t owner_ = getpid();
  Poller poller_;
  transport::Signal alarm_;
  std::optional<Desk> desk_;

  std::mutex mutex_;  // Never held across a call that can block, but for a device's first open.
  std::list<Shared> supervisors_;
  std::map<uint64_t, std::set<std::string>> paused_;  // The names that each GUID was paused under.
  std::vector<std::packaged_task<void()>> errands_;
  std::map<std::set<protocol::Ip>, std::weak_ptr<Listener>> listeners_;
  std::vector<Connector*> open_;
  uint64_t steps_begun_ = 0;
  uint64_t steps_done_ = 0;
  std::condition_variable stepped_;
};

}  // namespace rebound::recovery
