// Locks, waits and time, for state that several processes share.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace hns_emu {

/// A length of time, or a point on the monotonic clock.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

Time now();

/// Sleeps while `word` holds `seen`, until `deadline` at most. May return early.
void wait_for_change(const std::atomic<uint32_t>& word, uint32_t seen, Time deadline);
void wake_waiters(const std::atomic<uint32_t>& word);

/// A word that other processes can sleep on.
class Signal {
 public:
  uint32_t get() const { return word_; }
  void set(uint32_t value) {
    word_ = value;
    wake_waiters(word_);
  }
  /// Fails unless the word holds `old`. Wakes nobody.
  bool replace(uint32_t old, uint32_t value) { return word_.compare_exchange_strong(old, value); }
  void ring() {
    ++word_;
    wake_waiters(word_);
  }
  /// Sleeps while the word holds `seen`, until `deadline` at most. May return early.
  void wait(uint32_t seen, Time deadline) const { wait_for_change(word_, seen, deadline); }

 private:
  std::atomic<uint32_t> word_;
};

/// A mutex for shared memory. It outlives a killed holder, and is handed over in order, so that a
/// peer that streams without a pause cannot starve a destroy.
class Mutex {
 public:
  Mutex();
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  void lock();
  bool try_lock();
  void unlock() { pthread_mutex_unlock(&mutex_); }

  /// Returns once whoever holds the mutex now has let go of it.
  void wait_for_holder();

 private:
  bool acquired(int result);

  pthread_mutex_t mutex_;
};

}  // namespace hns_emu
