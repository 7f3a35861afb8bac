#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "transport/clock.hpp"

namespace rebound::transport {

// Costs one exchange when free. A polling program retakes it at once, and the background thread
// often shares its core, so a waiter must be let in: while there is one, everybody queues.
class Lock {
 public:
  void lock() {
    if (waiters_.load(std::memory_order_relaxed) != 0 || !try_lock()) wait();
  }
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold, gnu::noinline]] void wait() {
    ++waiters_;
    const std::lock_guard turn(queue_);
    for (int spins = 0; held_.load(std::memory_order_relaxed) || !try_lock(); ++spins) {
      if (spins > 2000) std::this_thread::sleep_for(std::chrono::microseconds(10));
    }
    --waiters_;
  }

  std::atomic<bool> held_ = false;
  std::atomic<int> waiters_ = 0;
  std::mutex queue_;
};

// Lets go of a held lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lock& lock_;
};

}  // namespace rebound::transport
