#pragma once

#include <sys/epoll.h>

#include <functional>
#include <unordered_map>

#include "recovery/backoff.hpp"
#include "transport/handles.hpp"

namespace rebound::recovery {

// The background thread's epoll, and its clock.
class Poller {
 public:
  // Calls `ready` while the descriptor is ready, and now and then when it is not.
  class Watch {
   public:
    Watch(Poller& poller, int fd, uint32_t events, std::function<void()> ready);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void await(uint32_t events) { poller_.control(EPOLL_CTL_MOD, fd_, events); }

   private:
    Poller& poller_;
    int fd_;
  };

  // Sleeps until a descriptor is ready or the deadline passes, and calls the watches.
  void wait(Time deadline);

  // Stands still while the process is stopped, so that no time-out counts that.
  Time now();
  // A stop within a step looks like a verb that blocks, so only this much of one step is counted.
  void limit_steps(Duration longest) { longest_step_ = std::min(longest_step_, longest); }

 private:
  void control(int operation, int fd, uint32_t events);

  transport::Fd epoll_{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  std::unordered_map<int, std::function<void()>> watches_;
  Time last_reading_ = transport::Clock::now();
  Duration explicable_{};  // How long since then the thread can have taken while running.
  Duration stopped_{};
  Duration longest_step_ = 11s;  // A verb can block for ten.
};

}  // namespace rebound::recovery
