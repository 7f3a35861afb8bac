#include "team.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

namespace ucp_test {

struct Team::Board {
  struct Seat {
    std::atomic<uint64_t> barriers;
    size_t length;
    std::array<char, 16384> message;
  };
  std::array<Seat, kLargest> seats;
  std::atomic<uint64_t> replaying_recoveries;
};

namespace {

constexpr uint64_t kDead = UINT64_MAX;

int own_rank = -1;
Team::Board* own_board = nullptr;
std::atomic<bool> in_outage;
std::atomic<uint64_t> resumptions;

ucs_log_func_rc_t watch_log(const char*, unsigned, const char*, ucs_log_level_t,
                            const ucs_log_component_config_t*, const char* format,
                            va_list arguments) {
  std::array<char, 512> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::string_view line = text.data();
  if (!line.starts_with("rebound: ")) return UCS_LOG_FUNC_RC_CONTINUE;
  // One reset can cost a second link, when the peer is slower to recover. That is no new outage.
  if (line.find(" paused: ") != line.npos && !line.ends_with("the peer lost the link")) {
    in_outage = true;
  }
  if (line.find(" resumed after ") != line.npos && in_outage.exchange(false)) {
    if (line.find(", 0 operations") == line.npos) ++own_board->replaying_recoveries;
    ++resumptions;
  }
  return UCS_LOG_FUNC_RC_CONTINUE;
}

}  // namespace

void fail(std::string_view message) {
  std::fprintf(stderr, "FAILED in rank %d: %.*s\n", own_rank, static_cast<int>(message.size()),
               message.data());
  std::_Exit(EXIT_FAILURE);
}

void require_equal(uint64_t actual, uint64_t expected, std::string_view what) {
  if (actual == expected) return;
  fail(std::string(what) + " is " + std::to_string(actual) + ", not " + std::to_string(expected));
}

std::string_view pattern(uint64_t seed, size_t length) {
  constexpr size_t kStarts = 65521;
  static const std::string table = [] {
    std::string bytes(kStarts + kLongestPattern, 0);
    uint64_t state = 1;
    for (char& byte : bytes) {
      state = state * 6364136223846793005 + 1;
      byte = static_cast<char>(1 + (state >> 40) % 255);
    }
    return bytes;
  }();
  require(length <= kLongestPattern, "the pattern is too long");
  return std::string_view(table).substr(seed % kStarts, length);
}

Mapping::Mapping(size_t length, bool shared) {
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                     MAP_ANONYMOUS | MAP_NORESERVE | (shared ? MAP_SHARED : MAP_PRIVATE), -1, 0);
  require(start != MAP_FAILED, "mmap failed");
  bytes_ = {static_cast<char*>(start), length};
}

Mapping::~Mapping() {
  munmap(bytes_.data(), bytes_.size());
}

void wait_until(const std::function<bool()>& condition, const Chore& chore) {
  for (unsigned idle = 0; !condition();) {
    idle = chore && chore() ? 0 : idle + 1;
    if (idle > 100) usleep(std::min(idle - 100, 500U));
  }
}

void Team::run(int size, const std::function<void(Team&)>& member) {
  require(size <= kLargest, "the team is too large");
  const Shared<Board> board;
  own_board = board.operator->();
  std::vector<pid_t> members;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (int rank = 0; rank < size; ++rank) {
    members.push_back(fork());
    require(members.back() >= 0, "fork failed");
    if (members.back() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    own_rank = rank;
    ucs_log_push_handler(watch_log);
    Team team(*own_board, size, rank);
    member(team);
    std::exit(EXIT_SUCCESS);
  }
  for (int left = size; left > 0; --left) {
    int status = 0;
    const auto rank = std::ranges::find(members, wait(&status)) - members.begin();
    require(rank < size, "wait failed");
    require_equal(status, board->seats[rank].barriers == kDead ? SIGKILL : 0,
                  "the wait status of rank " + std::to_string(rank));
  }
}

void Team::barrier(const Chore& chore) {
  const uint64_t mine = ++board_.seats[rank_].barriers;
  for (const Board::Seat& seat : std::span(board_.seats).first(size_)) {
    wait_until([&] { return seat.barriers >= mine; }, chore);
  }
}

std::vector<std::string> Team::gather(std::string_view mine, const Chore& chore) {
  Board::Seat& own = board_.seats[rank_];
  require(mine.size() <= own.message.size(), "too much to gather");
  own.length = mine.copy(own.message.data(), mine.size());
  barrier(chore);
  std::vector<std::string> messages;
  for (const Board::Seat& seat : std::span(board_.seats).first(size_)) {
    messages.emplace_back(seat.message.data(), seat.length);
  }
  barrier(chore);
  return messages;
}

bool Team::all(bool mine, const Chore& chore) {
  return std::ranges::count(gather(mine ? "yes" : "no", chore), "no") == 0;
}

void Team::die() {
  board_.seats[rank_].length = 0;
  board_.seats[rank_].barriers = kDead;
  raise(SIGKILL);
  fail("SIGKILL had no effect");
}

uint64_t Team::recoveries() const {
  return resumptions;
}

bool Team::paused() const {
  return in_outage;
}

bool Team::weathered(uint64_t count) const {
  return recoveries() >= earlier_recoveries_ + count &&
         board_.replaying_recoveries >= earlier_replays_ + count;
}

void Team::restart_count() {
  earlier_recoveries_ = recoveries();
  earlier_replays_ = board_.replaying_recoveries;
}

}  // namespace ucp_test
