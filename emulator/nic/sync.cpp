#include "nic/sync.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

namespace hns_emu {

Time now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return std::chrono::seconds(time.tv_sec) + Time(time.tv_nsec);
}

void wait_for_change(const std::atomic<uint32_t>& word, uint32_t seen, Time deadline) {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(deadline);
  const timespec until{seconds.count(), (deadline - seconds).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, seen, deadline == kNever ? nullptr : &until, nullptr,
          FUTEX_BITSET_MATCH_ANY);
}

void wake_waiters(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

Mutex::Mutex() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  // Priority inheritance is wanted only for its orderly hand-over.
  pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

void Mutex::lock() {
  // Most holders are done sooner than a sleep would start.
  constexpr int kSpins = 100;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (try_lock()) return;
  }
  while (!acquired(pthread_mutex_lock(&mutex_))) {
  }
}

bool Mutex::try_lock() {
  return acquired(pthread_mutex_trylock(&mutex_));
}

void Mutex::wait_for_holder() {
  lock();
  unlock();
}

bool Mutex::acquired(int result) {
  if (result == EOWNERDEAD) result = pthread_mutex_consistent(&mutex_);
  return result == 0;
}

}  // namespace hns_emu
