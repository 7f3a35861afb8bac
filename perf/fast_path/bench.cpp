// The fast path alone: both ends of each UCT operation on one thread, so that nothing waits.
//   fast_path rebound|rc_verbs [BENCHMARK_OPTION...]
// Under callgrind it runs each step a fixed number of times instead, with a dump for each.
#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <valgrind/callgrind.h>

#include <cstring>
#include <iostream>
#include <thread>

#include "node.hpp"

namespace {

using namespace std::chrono_literals;
using uct_test::check;
using uct_test::Completion;
using uct_test::Memory;
using uct_test::Node;

constexpr int kBurst = 64;
constexpr size_t kLarge = 65536;

std::atomic<bool> clock_stopped = false;
timespec stopped_at;

class Ends {
 public:
  explicit Ends(bool stock) : near_({.stock = stock}), far_({.stock = stock}) {
    const auto count = [](void* arrived, void*, size_t, unsigned) {
      ++*static_cast<int*>(arrived);
      return UCS_OK;
    };
    for (const Node* node : {&near_, &far_}) {
      check(uct_iface_set_am_handler(node->iface(), 0, count, &arrived_, 0));
    }
    ping_pong(0);
    get();
    flush();
  }

  void poll() { near_.progress(); }

  // Zero bytes: a short message with a header and 8 bytes.
  void ping_pong(size_t bytes) {
    send(ends_.first.get(), bytes);
    await(far_, 1);
    send(ends_.second.get(), bytes);
    await(near_, 1);
  }

  void messages() {
    for (int i = 0; i < kBurst; ++i) send(ends_.first.get(), 0);
    near_.progress();
    await(far_, kBurst);
  }

  void puts() {
    burst([this] { return uct_ep_put_short(ep(), &word_, 8, target_.address(), target_.key()); });
  }

  void adds() {
    burst([this] {
      return uct_ep_atomic64_post(ep(), UCT_ATOMIC_OP_ADD, 1, target_.address(), target_.key());
    });
  }

  void fetch() {
    complete([this](Completion& done) {
      return uct_ep_atomic64_fetch(ep(), UCT_ATOMIC_OP_ADD, 1, &word_, target_.address(),
                                   target_.key(), &done);
    });
  }

  void put() { transfer(uct_ep_put_zcopy); }
  void get() { transfer(uct_ep_get_zcopy); }

  void zero_copy_puts() {
    const uct_iov_t iov = source_.iov(0, kLarge);
    burst(
        [&] { return uct_ep_put_zcopy(ep(), &iov, 1, target_.address(), target_.key(), nullptr); });
  }

 private:
  uct_ep_h ep() const { return ends_.first.get(); }

  void turn() {
    far_.progress();
    near_.progress();
  }

  template <class Start>
  void submit(Start start) {
    ssize_t result = 0;
    while ((result = start()) == UCS_ERR_NO_RESOURCE) turn();
    if (result < 0) check(static_cast<ucs_status_t>(result));
  }

  void send(uct_ep_h from, size_t bytes) {
    if (bytes == 0) return submit([&] { return uct_ep_am_short(from, 0, 0, &word_, 8); });
    uct_iov_t data = source_.iov(0, bytes);
    const auto pack = [](void* to, void* iov) {
      const uct_iov_t& part = *static_cast<uct_iov_t*>(iov);
      std::memcpy(to, part.buffer, part.length);
      return part.length;
    };
    submit([&] { return uct_ep_am_bcopy(from, 0, pack, &data, 0); });
  }

  void await(const Node& node, int messages) {
    while (arrived_ < messages) node.progress();
    arrived_ = 0;
  }

  template <class Start>
  void complete(Start start) {
    Completion done;
    ucs_status_t status = UCS_OK;
    submit([&] { return status = start(done); });
    while (status == UCS_INPROGRESS && !done.done()) turn();
    check(done.status);
  }

  void flush() {
    complete([this](Completion& done) { return uct_ep_flush(ep(), 0, &done); });
  }

  template <class Start>
  void burst(Start start) {
    for (int i = 0; i < kBurst; ++i) submit(start);
    flush();
  }

  template <class Start>
  void transfer(Start start) {
    const uct_iov_t iov = source_.iov(0, kLarge);
    complete([&](Completion& done) {
      return start(ep(), &iov, 1, target_.address(), target_.key(), &done);
    });
  }

  Node near_;
  Node far_;
  Memory source_{near_, kLarge};
  Memory target_{far_, kLarge};
  std::pair<uct_test::Endpoint, uct_test::Endpoint> ends_ = near_.join(far_);
  uint64_t word_ = 0;
  int arrived_ = 0;
};

struct Step {
  const char* name;
  int operations;
  void (*run)(Ends&);
};

constexpr std::array kSteps{
    Step{"idle-poll", 1, [](Ends& ends) { ends.poll(); }},
    Step{"lone-message", 2, [](Ends& ends) { ends.ping_pong(0); }},
    Step{"lone-message-4001", 2, [](Ends& ends) { ends.ping_pong(4001); }},
    Step{"message-in-burst", kBurst, [](Ends& ends) { ends.messages(); }},
    Step{"put-in-burst", kBurst, [](Ends& ends) { ends.puts(); }},
    Step{"add-in-burst", kBurst, [](Ends& ends) { ends.adds(); }},
    Step{"fetch-add", 1, [](Ends& ends) { ends.fetch(); }},
    Step{"zero-copy-put", 1, [](Ends& ends) { ends.put(); }},
    Step{"zero-copy-put-in-burst", kBurst, [](Ends& ends) { ends.zero_copy_puts(); }},
    Step{"zero-copy-get", 1, [](Ends& ends) { ends.get(); }},
};

// With the clock stopped, no timer runs and every burst is one, however slow the machine is.
void count(Ends& ends) {
  constexpr int kRuns = 256;
  std::this_thread::sleep_for(100ms);  // What is left of connecting ends.
  clock_gettime(CLOCK_MONOTONIC, &stopped_at);
  clock_stopped = true;
  for (int i = 0; i < 2 * kRuns; ++i) ends.ping_pong(0);
  std::this_thread::sleep_for(100ms);  // The background thread comes to rest.
  ends.ping_pong(0);
  CALLGRIND_START_INSTRUMENTATION;
  for (const Step& step : kSteps) {
    const int runs = step.operations == kBurst ? kRuns / 8 : kRuns;
    for (int i = 0; i < runs / 4; ++i) step.run(ends);
    CALLGRIND_TOGGLE_COLLECT;
    for (int i = 0; i < runs; ++i) step.run(ends);
    CALLGRIND_TOGGLE_COLLECT;
    const std::string label = step.name + (' ' + std::to_string(runs * step.operations));
    CALLGRIND_DUMP_STATS_AT(label.c_str());
  }
  CALLGRIND_STOP_INSTRUMENTATION;
  clock_stopped = false;
}

Ends* timed = nullptr;

void time_step(benchmark::State& state) {
  const Step& step = kSteps.at(state.range(0));
  state.SetLabel(step.name);
  while (state.KeepRunningBatch(step.operations)) step.run(*timed);
}
BENCHMARK(time_step)->DenseRange(0, kSteps.size() - 1);

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock, timespec* time) {
  static const auto real = reinterpret_cast<decltype(&clock_gettime)>(dlsym(RTLD_NEXT, __func__));
  if (clock != CLOCK_MONOTONIC || !clock_stopped) return real(clock, time);
  *time = stopped_at;
  return 0;
}

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  const std::string transport = argc == 2 ? argv[1] : "";
  if (transport != "rebound" && transport != "rc_verbs") {
    throw std::runtime_error("usage: fast_path rebound|rc_verbs [BENCHMARK_OPTION...]");
  }
  Ends ends(transport == "rc_verbs");
  if (RUNNING_ON_VALGRIND != 0) {
    count(ends);
  } else {
    timed = &ends;
    benchmark::RunSpecifiedBenchmarks();
    timed = nullptr;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fast_path: " << error.what() << '\n';
  return 1;
}
