// Forked processes that meet in shared memory, so that their own coordination never uses UCX.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ucp_test {

// Ends the process, and with it the team. Safe in any thread or callback.
[[noreturn]] void fail(std::string_view message);

inline void require(bool holds, std::string_view message) {
  if (!holds) fail(message);
}

void require_equal(uint64_t actual, uint64_t expected, std::string_view what);

// Bytes that depend on the seed, none of them zero.
constexpr size_t kLongestPattern = 1 << 20;
std::string_view pattern(uint64_t seed, size_t length);

// Fresh, zeroed pages.
class Mapping {
 public:
  Mapping(size_t length, bool shared);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  char* data() const { return bytes_.data(); }

 private:
  std::span<char> bytes_;
};

// A zeroed T that processes forked later have in common.
template <class T>
class Shared {
 public:
  T* operator->() const { return reinterpret_cast<T*>(pages_.data()); }

 private:
  Mapping pages_{sizeof(T), true};
};

// Does a little work while its caller waits, and returns whether there was any.
using Chore = std::function<bool()>;

// Sleeps when idle, so that tests with more processes than cores keep moving.
void wait_until(const std::function<bool()>& condition, const Chore& chore = {});

// How much a scenario has to do before it may end.
struct Goal {
  uint64_t recoveries;
  uint64_t operations;
};

class Team {
 public:
  static constexpr int kLargest = 5;

  // Runs `member` in so many processes, and fails if one does.
  static void run(int size, const std::function<void(Team&)>& member);

  int rank() const { return rank_; }

  // With no chore, the caller stays outside UCX while it waits.
  void barrier(const Chore& chore = {});
  std::vector<std::string> gather(std::string_view mine, const Chore& chore = {});
  bool all(bool mine, const Chore& chore = {});

  // Is killed, with no clean-up. Barriers go on without this process.
  [[noreturn]] void die();

  // What the module has logged in this process.
  uint64_t recoveries() const;
  bool paused() const;

  // This process has recovered so often since `restart_count`, and as many of the team's
  // recoveries had operations to replay.
  bool weathered(uint64_t count) const;
  void restart_count();

  struct Board;

 private:
  Team(Board& board, int size, int rank) : board_(board), size_(size), rank_(rank) {}

  Board& board_;
  int size_;
  int rank_;
  uint64_t earlier_recoveries_ = 0;
  uint64_t earlier_replays_ = 0;
};

}  // namespace ucp_test
