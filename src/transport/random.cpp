#include "transport/random.hpp"

#include <pthread.h>
#include <sys/random.h>

#include <array>

#include "transport/handles.hpp"

namespace rebound::transport {

uint64_t random_number() {
  thread_local std::array<uint64_t, 256> batch;
  thread_local size_t left = 0;
  // Forked children must not draw what their parent and siblings draw. The handler keeps off
  // thread-local memory, which a child may lack.
  static uint64_t forks = 0;
  thread_local uint64_t forks_seen = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  if (std::exchange(forks_seen, forks) != forks) left = 0;
  for (;;) {
    while (left == 0) {
      const ssize_t got = getrandom(batch.data(), sizeof batch, 0);
      if (got < 0 && errno != EINTR) throw_error(errno, "getrandom");
      if (got > 0) left = static_cast<size_t>(got) / sizeof batch[0];
    }
    if (const uint64_t number = batch[--left]) return number;
  }
}

}  // namespace rebound::transport
