// The cases that two processes run between them.
#include <poll.h>
#include <sys/eventfd.h>

#include <thread>

#include "emulator/nic/unique_fd.hpp"
#include "party.hpp"

namespace scale_bench {
namespace {

constexpr auto kWarmUp = 50ms;
constexpr auto kLength = 200ms;
// Long enough for a thread that was woken to be asleep again.
constexpr auto kPause = 500us;

void compute_for(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
  }
}

// Calls `turn` at least once, and returns how often.
template <class Turn>
uint64_t repeat_for(Clock::duration time, Turn turn) {
  uint64_t turns = 0;
  for (const auto end = Clock::now() + time; turns == 0 || Clock::now() < end; ++turns) turn();
  return turns;
}

// What the far side can do.

void consume(Party& party) {
  for (;;) {
    party.progress();
    party.meeting.received.store(party.received, std::memory_order_relaxed);
  }
}

void echo(Party& party, const std::function<void()>& between) {
  for (uint64_t answered = 1;; between()) {
    party.progress();
    for (; answered < party.received; ++answered) party.send(0, 8);
  }
}

void echo_polling(Party& party) {
  echo(party, [] {});
}

void echo_sleeping(Party& party) {
  echo(party, [&] {
    if (pollfd event{party.nodes[0].arm(), POLLIN}; event.fd >= 0) poll(&event, 1, -1);
  });
}

void poll_seldom(Party& party) {
  echo(party, [] { compute_for(1ms); });
}

void sleep_for_ever(Party&) {
  for (;;) pause();
}

void compute_for_ever(Party&) {
  for (;;) compute_for(1s);
}

// What the near side can do.

void ping(Party& party) {
  party.send(0, 8);
  // The message that opened the endpoint has no answer.
  party.spin_until([&] { return party.received + 1 >= party.sent[0]; });
}

struct Scatter {
  const char* title;
  size_t size;
  bool polls;
};
constexpr std::array kScatters{Scatter{"8 B", 8, false}, Scatter{"64 B", 64, false},
                               Scatter{"8 B, polling after each 16", 8, true}};

// In millions of messages a second, counted once they have all been delivered.
double scattered_rate(Party& party, const Scatter& how, Clock::duration time) {
  constexpr int kLaps = 16;  // Between two looks at the clock.
  const uint64_t before = party.meeting.received;
  const auto start = Clock::now();
  const uint64_t turns = repeat_for(time, [&] {
    for (int lap = 0; lap < kLaps; ++lap) {
      for (size_t peer = 0; peer < kMostPeers; ++peer) party.send(peer, how.size);
      if (how.polls) party.progress();
    }
  });
  const uint64_t sent = turns * kLaps * kMostPeers;
  party.spin_until([&] { return party.meeting.received == before + sent; });
  return static_cast<double>(sent) / seconds(Clock::now() - start) / 1e6;
}

std::array<double, kScatters.size()> scattered_rates(Party& party) {
  std::array<double, kScatters.size()> rates{};
  for (size_t i = 0; i < rates.size(); ++i) {
    scattered_rate(party, kScatters[i], kWarmUp);
    rates[i] = scattered_rate(party, kScatters[i], kLength);
  }
  return rates;
}

// The median time of `operation` in microseconds, with `pause` before each.
double typical_time(const std::function<void()>& pause, const std::function<void()>& operation) {
  std::vector<double> times;
  const auto sample = [&] {
    pause();
    const auto start = Clock::now();
    operation();
    times.push_back(seconds(Clock::now() - start) * 1e6);
  };
  repeat_for(kWarmUp, sample);
  times.clear();
  repeat_for(kLength / 2, sample);
  return median(times);
}

double typical_time(const Party& party, const std::function<void()>& operation) {
  return typical_time([&] { repeat_for(kPause, [&] { party.progress(); }); }, operation);
}

// Of a put with a flush, and of a fetching atomic. Both count the far word up.
std::array<double, 2> one_sided_times(Party& party) {
  const Key key = unpack(party.nodes[0], party.meeting.key);
  const auto address = reinterpret_cast<uintptr_t>(&party.meeting.word);
  uct_ep_h ep = party.endpoints[0].get();
  uint64_t count = 0;
  const auto operate = [&](bool fetches) {
    Completion completion;
    uint64_t old = fetches ? UINT64_MAX : count;
    ++count;
    if (!fetches) {
      party.submit([&] { return uct_ep_put_short(ep, &count, sizeof count, address, key->rkey); });
    }
    const ucs_status_t status = party.submit([&] {
      return fetches ? uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &old, address, key->rkey,
                                             &completion)
                     : uct_ep_flush(ep, 0, &completion);
    });
    party.spin_until([&] { return status == UCS_OK || completion.done(); });
    expect(old + 1 == count && party.meeting.word == count, "a wrong value");
  };
  return {typical_time(party, [&] { operate(false); }),
          typical_time(party, [&] { operate(true); })};
}

double round_trip(bool stock, void (*far)(Party&)) {
  const auto near = [](Party& party) { return typical_time(party, [&] { ping(party); }); };
  return between_two(stock, 1, near, far);
}

double wake_up_by_eventfd() {
  const hns_emu::UniqueFd event(eventfd(0, 0));
  const Shared<std::atomic<bool>> woken;
  const Child sleeper([&] {
    bind_to_core(true);
    for (eventfd_t count = 0; eventfd_read(event.get(), &count) == 0;) *woken = true;
  });
  return in_child([&] {
    bind_to_core(false);
    return typical_time([] { compute_for(kPause); },
                        [&] {
                          expect(eventfd_write(event.get(), 1) == 0, "no eventfd");
                          while (!*woken) {
                          }
                          *woken = false;
                        });
  });
}

// The percentage of a core that the busier of the two background threads takes.
double background_share(const std::function<void(Party&)>& turn,
                        const std::function<void(Party&)>& far) {
  const auto near = [&](Party& party) {
    const auto run = [&](Clock::duration time) { repeat_for(time, [&] { turn(party); }); };
    const auto efforts = [&] {
      return std::pair(background_effort(getpid()).running,
                       background_effort(party.meeting.far_process).running);
    };
    run(2 * kWarmUp);
    const auto start = Clock::now();
    const auto before = efforts();
    run(2 * kLength);
    const auto after = efforts();
    return 100 * seconds(std::max(after.first - before.first, after.second - before.second)) /
           seconds(Clock::now() - start);
  };
  return between_two(false, 1, near, far);
}

// Both sides compute, and then swap a message.
double share_between_exchanges(Clock::duration computing) {
  return background_share(
      [=](Party& party) {
        compute_for(computing);
        ping(party);
      },
      [=](Party& party) {
        for (uint64_t awaited = party.received + 1;; ++awaited) {
          compute_for(computing);
          party.send(0, 8);
          party.spin_until([&] { return party.received >= awaited; });
        }
      });
}

double idle_wake_ups(Party& party) {
  const auto switches = [&] {
    return background_effort(getpid()).switches +
           background_effort(party.meeting.far_process).switches;
  };
  repeat_for(kWarmUp, [&] { ping(party); });
  std::this_thread::sleep_for(300ms);
  const int64_t before = switches();
  std::this_thread::sleep_for(1s);
  return static_cast<double>(switches() - before);
}

}  // namespace

void scatter() {
  const auto rates = between_two(false, kMostPeers, scattered_rates, consume);
  const auto stock = between_two(true, kMostPeers, scattered_rates, consume);
  for (size_t i = 0; i < rates.size(); ++i) {
    print({.title = std::string("message rate over 16 peers, ") + kScatters[i].title,
           .unit = "M/s",
           .value = rates[i],
           .reference = stock[i],
           .at_least = 1});
  }
}

void absent_target() {
  // What a round trip on rc_verbs gains when the far side sleeps on its completion channel.
  const double stock_asleep = round_trip(true, echo_sleeping);
  const double wake_up = stock_asleep - round_trip(true, echo_polling);
  print({"one thread wake-up, by a completion channel", "µs", wake_up});
  print({"one thread wake-up, by an eventfd", "µs", wake_up_by_eventfd()});
  print({"round trip, peer asleep on its event descriptor", "µs", round_trip(false, echo_sleeping),
         stock_asleep});
  for (const auto& [state, target] : {std::pair{"in progress", &echo_polling},
                                      {"polling once a millisecond", &poll_seldom},
                                      {"asleep", &sleep_for_ever},
                                      {"computing", &compute_for_ever}}) {
    const auto times = between_two(false, 1, one_sided_times, target);
    const auto stock = between_two(true, 1, one_sided_times, target);
    for (size_t i = 0; i < times.size(); ++i) {
      const std::string title =
          std::string(i == 0 ? "put with flush" : "fetching atomic") + ", target " + state;
      Row row{title, "µs", times[i], stock[i]};
      if (target == echo_polling) row.at_most = 1.25;
      print(row);
      if (target != sleep_for_ever) continue;
      print({title + ", less rc_verbs", "µs", times[i] - stock[i], wake_up, "one wake-up"});
    }
  }
}

void background() {
  const auto print_share = [](const std::string& traffic, double share) {
    print({.title = "background thread, " + traffic,
           .unit = "% of a core",
           .value = share,
           .at_most = 1});
  };
  print_share("ping-pong", background_share(ping, echo_polling));
  print_share("stream", background_share([](Party& party) { party.send(0, 8); }, consume));
  print_share("an exchange every 0.2 ms", share_between_exchanges(200us));
  print_share("an exchange every 5 ms", share_between_exchanges(5ms));
  print({.title = "background thread, idle",
         .unit = "wake-ups/s",
         .value = between_two(false, 1, idle_wake_ups, echo_sleeping),
         .at_most = 0});
}

}  // namespace scale_bench
