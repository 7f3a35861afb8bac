// Many channels on the emulator. Each interface of one group has a channel to each of the other.
//   scale_test SCENARIO NEAR FAR
// A group is COUNT@DEVICE or COUNT@FIRST-LAST: so many interfaces, dealt out to those devices.
#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <map>
#include <thread>

#include "costs.hpp"
#include "emulator/nic/unique_fd.hpp"
#include "emulator/probe.hpp"
#include "spy.hpp"

namespace scale_test {
namespace {

constexpr size_t kFew = 8;

// Both groups in this process, with an endpoint each way on each channel.
struct Crowd {
  Crowd(const Group& near_group, const Group& far_group)
      : near(*square, near_group),
        far(*square, far_group),
        forth(near.call(far_group)),
        both_ways(joined(forth, far.call(near_group))) {}

  const Shared<Square> square;
  Host near;
  Host far;
  const Talks forth;
  const Talks both_ways;
  const Nodes nodes = joined(near.nodes(), far.nodes());
};

void few_at_a_time(const Group& near, const Group& far) {
  const Crowd crowd(near, far);
  run_round(crowd.nodes, crowd.forth, kFew);
  run_round(crowd.nodes, crowd.both_ways, kFew);
}

void all_at_once(const Group& near, const Group& far) {
  const Crowd crowd(near, far);
  run_round(crowd.nodes, crowd.both_ways);
  run_round(crowd.nodes, crowd.forth);
}

// Some channels never rest, and the others must get their turn all the same.
void hogs(const Group& near, const Group& far) {
  const Crowd crowd(near, far);
  const auto middle = crowd.forth.begin() + std::ssize(crowd.forth) / 2;
  const Talks restless(crowd.forth.begin(), middle);
  run_round(crowd.nodes, {middle, crowd.forth.end()}, SIZE_MAX, [&] {
    for (Talk* talk : restless) {
      if (talk->step()) talk->step();
    }
  });
  run_round(crowd.nodes, restless);
}

void resets(const Group& near, const Group& far) {
  const Crowd crowd(near, far);
  run_round(crowd.nodes, crowd.forth);
  expect(outages().paused == 0, "an outage was reported before any fault");
  for (const Group* group : {&near, &far}) {
    begin_reset(*group);
    run_round_through_reset(crowd.nodes, crowd.both_ways);
  }
  run_round(crowd.nodes, crowd.forth);
}

// The far group is in other processes, and only answers.
void star(const Group& near, const Group& far) {
  const Shared<Square> square;
  const auto peers = serve_elsewhere(*square, far);
  Host host(*square, near);
  const Talks talks = host.call(far);
  run_round(host.nodes(), talks);
  begin_reset(near);
  run_round_through_reset(host.nodes(), talks);
}

// A group in each process. Each goes on delivering until the other has finished.
void two_processes(const Group& near, const Group& far) {
  const Shared<Square> square;
  const Shared<std::atomic<int>> finished;
  const auto take_part = [&](const Group& own, const Group& other) {
    Host host(*square, own);
    const Talks talks = host.call(other);
    run_round(host.nodes(), talks);
    run_round(host.nodes(), talks, kFew);
    ++*finished;
    sleep_until(host.nodes(), [&] { return *finished == 2; });
  };
  Child child([&] {
    take_part(far, near);
    _exit(0);
  });
  take_part(near, far);
  expect(child.wait() == 0, "the other process failed");
}

// Each far interface is a rank of one host, which resets. Beside the near group, whose channels are
// idle at first, the ranks have a partner on the last device.
void full_host(const Group& near, const Group& far) {
  constexpr long kMostCalls = 2 * (64 + 128 + 128);  // For each device: made, held and taken.
  const rlimit descriptors{1024, 1024};
  expect(setrlimit(RLIMIT_NOFILE, &descriptors) == 0, "cannot limit descriptors");
  const Group partner{far.first + far.count, 1, {"hns_15:1"}};
  const Shared<Square> square;
  struct Tally {
    std::atomic<bool> has_reset;
    std::atomic<size_t> posted, finished, idle_first;
  };
  const Shared<Tally> tally;
  const hns_emu::UniqueFd bell(eventfd(0, 0));

  std::list<Child> ranks;
  for (size_t rank = 0; rank < far.count; ++rank) {
    ranks.emplace_back([&] {
      Host host(*square, {far.first + rank, 1, far.ports});
      host.call(near);
      Talk& talk = *host.call(partner)[0];
      host.serve([&] { return tally->has_reset.load(); }, bell.get());
      spy().favourite = inet_addr("127.0.0.16");
      talk.step();
      ++tally->posted;
      host.serve([&] { return talk.step(); });
      // Urgent work leaves one place in each batch to the rest.
      tally->idle_first += spy().overtakers > 1;
      ++tally->finished;
      host.serve();
    });
  }
  Host others(*square, near);
  Host own(*square, partner);
  const Nodes nodes = joined(others.nodes(), own.nodes());
  // The partner's channel is neither a rank's oldest nor its newest.
  const Talks idle = others.call(far);
  Talks early, late;
  for (size_t i = 0; i < idle.size(); ++i) (i % 2 == 0 ? early : late).push_back(idle[i]);
  for (const Talks& talks : {early, own.call(far), late}) run_round(nodes, talks);

  const long at_rest = count_entries("/proc/self/fd");
  long most = at_rest;
  const auto watch_descriptors = [&] { most = std::max(most, count_entries("/proc/self/fd")); };
  begin_reset(far);
  tally->has_reset = true;
  eventfd_write(bell.get(), 1);
  await([&] { return tally->posted == far.count; });
  hns_emu::hurry();
  sleep_until(nodes, [&] {
    watch_descriptors();
    return tally->finished == far.count;
  });
  expect(tally->idle_first == 0,
         std::to_string(tally->idle_first) + " ranks put idle channels first");
  run_round(nodes, idle, SIZE_MAX, watch_descriptors);

  begin_reset(far);
  run_round_through_reset(nodes, idle, watch_descriptors);
  std::printf("descriptors: %ld at rest, and %ld at most\n", at_rest, most);
  expect(most <= at_rest + kMostCalls, "too many descriptors");
}

void peer_costs(const Group& near, const Group& far) {
  const PeerCosts costs = measure_peer_costs(near, far);
  std::printf("bytes: %.0f for an unused endpoint, %.0f for an idle peer, %.0f for its QP\n",
              costs.unused_endpoint, costs.idle_peer, costs.qp);
  expect(costs.qp > 0 && costs.idle_peer > 0, "the weighing has gone wrong");
  expect(costs.idle_peer <= 16 * 1024, "an idle peer costs too much");
  expect(costs.unused_endpoint <= 512, "an unused endpoint costs more than its handle and key");
}

// A timer of any period up to a second keeps this from returning.
void await_stillness() {
  await([] {
    const Effort before = background_effort(getpid());
    std::this_thread::sleep_for(before.is_asleep ? 100ms : 1ms);
    if (!before.is_asleep || background_effort(getpid()).switches != before.switches) return false;
    std::this_thread::sleep_for(1s);
    return background_effort(getpid()).switches == before.switches;
  });
}

void stillness(const Group& near, const Group& far) {
  const Crowd crowd(near, far);
  await_stillness();
  run_round(crowd.nodes, crowd.both_ways);
  await_stillness();
  begin_reset(near);
  run_round_through_reset(crowd.nodes, crowd.both_ways);
  await_stillness();
}

Group parse_group(const char* text, size_t first) {
  Group group{.first = first};
  unsigned device = 0;
  unsigned last = 0;
  const int fields = std::sscanf(text, "%zu@%u-%u", &group.count, &device, &last);
  expect(fields >= 2, std::string("'") + text + "' is not COUNT@DEVICE[-DEVICE]");
  do {
    group.ports.push_back("hns_" + std::to_string(device) + ":1");
  } while (device++ < last);
  return group;
}

}  // namespace
}  // namespace scale_test

int main(int argc, char** argv) try {
  using namespace scale_test;
  const std::map<std::string, void (*)(const Group&, const Group&)> scenarios{
      {"few-at-a-time", few_at_a_time},
      {"all-at-once", all_at_once},
      {"hogs", hogs},
      {"star", star},
      {"resets", resets},
      {"two-processes", two_processes},
      {"full-host", full_host},
      {"peer-costs", peer_costs},
      {"stillness", stillness}};
  expect(argc == 4 && scenarios.contains(argv[1]), "usage: scale_test SCENARIO NEAR FAR");
  outages().printed = true;
  const Group near = parse_group(argv[2], 0);
  scenarios.at(argv[1])(near, parse_group(argv[3], near.count));
  expect(outages().errors == 0, "an error was logged");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale_test: %s\n", error.what());
  return 1;
}
