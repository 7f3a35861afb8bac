// Times the longest gap between the messages of a ping-pong while hns_0 fails, while the traffic
// moves back, and for comparison while nothing happens. Each trial has new processes, so its move
// is their first.
//   failover_bench FAULT FAR_PORT polling|sleeping TRIALS
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstdlib>
#include <thread>

#include "emulator/probe.hpp"
#include "node.hpp"
#include "process.hpp"

namespace failover_bench {
namespace {

using namespace uct_test;
using cases::Line;
using cases::require;
using Clock = std::chrono::steady_clock;

constexpr auto kDown = 50ms;

// What the players show to the conductor. Only one of them has the ball at a time.
struct Board {
  std::atomic<Clock::time_point> last_arrival;
  std::atomic<Clock::duration> longest_gap;
  std::atomic<int> moved;
  std::atomic<int> returned;
  std::atomic<bool> over;
};

// As a launcher binds ranks. The module's thread shares the core.
void bind_to_core(int index) {
  cpu_set_t cores;
  require(sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= 2,
          "there are two cores");
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && index-- != 0) CPU_CLR(core, &cores);
  }
  require(sched_setaffinity(0, sizeof cores, &cores) == 0, "the process is bound");
}

[[noreturn]] void play(const Line& conductor, Board& board, const char* port, bool serves,
                       bool polls) {
  bind_to_core(serves ? 0 : 1);
  setenv("UCX_NET_DEVICES", port, 1);
  Node node;
  bool has_ball = serves;
  node.on_message = [&](uint8_t*, size_t, unsigned) {
    const auto now = Clock::now();
    board.longest_gap = std::max(board.longest_gap.load(), now - board.last_arrival.load());
    board.last_arrival = now;
    has_ball = true;
    return UCS_OK;
  };
  conductor.say(node.address());
  const Endpoint ep = node.connect(conductor.hear<Address>());
  const Bytes ball(8);
  const auto hit_back = [&] {
    if (has_ball && try_send(ep.get(), ball) >= 0) has_ball = false;
    if (serves) {
      board.moved = outages().moved.load();
      board.returned = outages().returned.load();
    }
    return board.over.load();
  };
  if (!polls) sleep_until({&node}, hit_back);
  while (!hit_back()) node.progress();
  _exit(0);
}

// The conductor looks seldom, to keep off the cores.
void await(const std::function<bool()>& done, std::string_view claim) {
  for (const auto deadline = Clock::now() + 10s; !done(); std::this_thread::sleep_for(10ms)) {
    require(Clock::now() < deadline, claim);
  }
}

// In milliseconds. A gap that is open when `event` ends counts in full.
double longest_gap(Board& board, const std::function<void()>& event) {
  board.longest_gap = Clock::duration{};
  event();
  await([&, end = Clock::now()] { return board.last_arrival.load() > end; }, "messages arrive");
  return std::chrono::duration<double, std::milli>(board.longest_gap.load()).count();
}

void run_trial(const std::string& fault, const char* far_port, bool polls) {
  void* pages =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "memory is mapped");
  const Owned<Board*> owner(new (pages) Board, [](Board* used) { munmap(used, sizeof *used); });
  Board& board = *owner;
  cases::Process near([&](const Line& line) { play(line, board, "hns_0:1", true, polls); });
  cases::Process far([&](const Line& line) { play(line, board, far_port, false, polls); });
  near.say(far.hear<Address>());
  far.say(near.hear<Address>());
  longest_gap(board, [] { std::this_thread::sleep_for(20ms); });  // The first link is made.

  const double calm = longest_gap(board, [] { std::this_thread::sleep_for(kDown); });
  const double away = longest_gap(board, [&] {
    hns_emu::strike(fault, "hns_0", kDown.count());
    hns_emu::await_calm();
  });
  require(board.moved > 0 || away >= kDown / 1ms, "only a move shortens the gap");
  const double back = longest_gap(board, [&] {
    await([&] { return board.returned == board.moved; }, "the traffic moves back");
    std::this_thread::sleep_for(10ms);
  });
  board.over = true;
  require(near.wait() == 0 && far.wait() == 0, "the programs end well");
  fmt::print(R"({{"calm": {:.3f}, "away": {:.3f}, "back": {:.3f}}})"
             "\n",
             calm, away, back);
  std::fflush(stdout);
}

}  // namespace
}  // namespace failover_bench

int main(int argc, char** argv) try {
  using namespace std::string_view_literals;
  const long trials = argc == 5 ? std::strtol(argv[4], nullptr, 10) : 0;
  if (trials <= 0 || (argv[3] != "polling"sv && argv[3] != "sleeping"sv) || !hns_emu::present()) {
    cases::fail("usage, under hns-emu: failover_bench FAULT FAR_PORT polling|sleeping TRIALS");
  }
  for (long trial = 0; trial < trials; ++trial) {
    failover_bench::run_trial(argv[1], argv[2], argv[3] == "polling"sv);
  }
  return 0;
} catch (const std::exception& error) {
  cases::fail(error.what());
}
