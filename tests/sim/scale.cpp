#include "scale.hpp"

#include <sys/resource.h>

#include <cstdio>

#include "run.hpp"

namespace sim {
namespace {

constexpr uint64_t kSeed = 1;
constexpr size_t kRanks = 128;
constexpr uint32_t kBurst = 4;
constexpr size_t kBusyOneIn = 16;  // At each end.
// With ten times the peers.
constexpr double kMostGrowth = 12;

struct Figure {
  const char* name;
  const char* unit;
  double value;
  bool repeatable = true;  // Otherwise it is only shown.
};
using Figures = std::vector<Figure>;

double milliseconds(Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

double peak_resident_kib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss);
}

double sum(const std::vector<Program*>& programs, uint64_t Usage::*count) {
  uint64_t total = 0;
  for (const Program* program : programs) total += program->node.process.usage.*count;
  return static_cast<double>(total);
}

Options plain_options() {
  return {
      .page = Options::Page::kProposal, .control_over_nic = true, .timeout = 5min, .flush_odds = 0};
}

// Some ranks on one host, each with a channel to every peer. A peer has a host of its own.
class Star : public Run {
 protected:
  Star(size_t ranks, size_t peers) : Run(kSeed, nullptr, plain_options) {
    patience_ += 1ms * ranks * peers;
    scheduler_.allow_steps(2000 * ranks * peers);
    Host& home = add_host();
    for (size_t i = 0; i < ranks; ++i) ranks_.push_back(start_node(home, 1).programs[0].get());
    for (size_t i = 0; i < peers; ++i) {
      Host& host = add_host();
      // Its receives then fit one chunk of buffers.
      if (ranks == 1) host.devices[0]->limits.shared_depth = 32;
      peers_.push_back(start_node(host, 1).programs[0].get());
    }
  }

  void connect();
  void exchange();
  void reset_under_work(Duration length);
  Device& device() { return job_.devices.front(); }

  // One direction of a channel.
  struct Lane {
    void send() const {
      from->ask([flow = flow] { flow->issue(kBurst); });
    }

    Program* from;
    Program* to;
    Flow* flow = nullptr;
  };

  std::vector<Program*> ranks_;
  std::vector<Program*> peers_;
  std::vector<Lane> lanes_;  // From a rank, and then back to it.
  std::vector<Lane> busy_;   // At the reset.
};

void Star::connect() {
  job_.fabric.faultless = true;
  for (Program* rank : ranks_) {
    for (Program* peer : peers_) lanes_.insert(lanes_.end(), {{rank, peer}, {peer, rank}});
  }
  for (Lane& lane : lanes_) lane.to->ask([&lane] { lane.flow = &lane.to->offer(); });
  settle();
  for (Lane& lane : lanes_) lane.from->ask([&lane] { lane.from->open(*lane.flow); });
  settle();
  exchange();
  job_.fabric.faultless = false;
}

void Star::exchange() {
  for (const Lane& lane : lanes_) lane.send();
  settle();
}

// Returns when the device is back. Its port is down first, so that all the work is caught in
// flight.
void Star::reset_under_work(Duration length) {
  for (size_t channel = 0; 2 * channel < lanes_.size(); ++channel) {
    const size_t side = dice().below(kBusyOneIn);
    if (side < 2) busy_.push_back(lanes_[2 * channel + side]);
  }
  const Time start = now();
  device().deaf_until = kNever;
  for (const Lane& lane : busy_) lane.send();
  const auto in_flight = [](const Lane& lane) { return lane.flow->in_flight(); };
  while (std::ranges::any_of(busy_, [](const Lane& lane) { return lane.from->working(); })) {
    scheduler_.sleep(std::max<Duration>(10us, (now() - start) / 4));
  }
  SIM_REQUIRE(!busy_.empty() && std::ranges::all_of(busy_, in_flight),
              "the reset meets no work in flight");
  device().reset({4ms, false, Device::Stage::kRemoved, length});
  while (device().stage != Device::Stage::kRemoved)
    scheduler_.sleep(device().stage_ends - now() + 1ns);
  device().deaf_until = now();
  while (device().stage != Device::Stage::kUp) scheduler_.sleep(device().stage_ends - now() + 1ns);
}

class Hub final : public Star {
 public:
  Hub(size_t peers, Figures& figures) : Star(1, peers), figures_(figures) {}

 private:
  void direct() override;

  Figures& figures_;
  Duration cpu_time_{};
};

void Hub::direct() {
  Process& hub = ranks_[0]->node.process;
  const HeapMeter heap(hub);
  const Duration began = cpu_time();
  settle();
  for (Fiber* thread : hub.threads) thread->cpu_time = &cpu_time_;
  connect();
  const Duration connecting = cpu_time_;
  reset_under_work(100ms);
  const Time back = now();
  settle();
  exchange();
  const Duration recovering = cpu_time_ - connecting;
  const Duration pause = now() - back;
  finish();

  const auto count = [](uint64_t number) { return static_cast<double>(number); };
  figures_ = {{"turns of all background threads", "count",
               sum(ranks_, &Usage::turns) + sum(peers_, &Usage::turns)},
              {"steps of peers", "count", count(hub.usage.peer_steps)},
              {"verbs that can block", "count", count(hub.usage.commands)},
              {"doorbells", "count", count(hub.usage.doorbells)},
              {"calls", "count", count(hub.usage.calls_made + hub.usage.calls_taken)},
              {"allocations", "count", count(heap.allocations)},
              {"peak heap", "KiB", count(heap.bytes.peak) / 1024},
              {"modelled time to recover", "ms", milliseconds(pause), false},
              {"CPU time to connect", "ms", milliseconds(connecting), false},
              {"CPU time to recover", "ms", milliseconds(recovering), false},
              {"CPU time to close", "ms", milliseconds(cpu_time_ - connecting - recovering), false},
              {"CPU time of the whole model", "ms", milliseconds(cpu_time() - began), false},
              {"memory of the whole model", "KiB", peak_resident_kib(), false}};
}

class FullHost final : public Star {
 public:
  explicit FullHost(size_t peers) : Star(kRanks, peers) {}

 private:
  void direct() override;
  void bound(const char* name, double value, double most);

  std::string excess_;
};

void FullHost::bound(const char* name, double value, double most) {
  std::printf("%s\tcount\t%.1f\t%.1f\n", name, value, most);
  if (value > most && excess_.empty())
    excess_ = format("%s: %.1f, which is more than %.1f", name, value, most);
}

void FullHost::direct() {
  constexpr Duration kOutage = 20s;
  connect();
  for (Node& node : job_.nodes)
    node.process.usage = {.calls = {node.process.usage.calls.now},
                          .callers = {node.process.usage.callers.now}};
  const auto calls = [this] {
    return sum(ranks_, &Usage::calls_made) + sum(peers_, &Usage::calls_made);
  };
  reset_under_work(kOutage);
  const double calls_in_outage = calls();
  const Time back = now();
  for (const Lane& lane : busy_) {
    while (lane.flow->in_flight()) {
      SIM_REQUIRE(now() - back <= patience_, "hang: endpoint %u", lane.flow->ledger.id());
      scheduler_.sleep(100us);
    }
  }
  const auto busy = static_cast<double>(busy_.size());
  const double idle = static_cast<double>(lanes_.size()) / 2 - busy;
  const double overtakers = sum(ranks_, &Usage::links) - busy;
  settle();
  scheduler_.sleep(kPatience);
  size_t most_calls = 0;
  size_t most_callers = 0;
  for (const Node& node : job_.nodes) {
    most_calls = std::max(most_calls, node.process.usage.calls.peak);
    most_callers = std::max(most_callers, node.process.usage.callers.peak);
  }
  bound("calls under way in a process", static_cast<double>(most_calls), 64);
  bound("callers waiting at a listener", static_cast<double>(most_callers), 64);
  bound("calls a second in the outage, for each channel with work",
        calls_in_outage / busy / (kOutage / 1s), 10);
  bound("calls after the outage, for each channel", (calls() - calls_in_outage) / (busy + idle), 4);
  bound("idle channels in 100 that are back before the last with work", 100 * overtakers / idle,
        10);
  exchange();
  finish();
  SIM_REQUIRE(excess_.empty(), "%s", excess_.c_str());
}

}  // namespace

std::string simulate_hub(uint32_t peers) {
  Figures tenth;
  Figures whole;
  std::string violation = Run::perform(std::make_unique<Hub>(peers / 10, tenth));
  if (violation.empty()) violation = Run::perform(std::make_unique<Hub>(peers, whole));
  for (size_t i = 0; i < whole.size(); ++i) {
    const auto [name, unit, value, repeatable] = whole[i];
    const double growth = value / tenth[i].value;
    std::printf("%s\t%s\t%.1f\t%.1f\t%.1f\n", name, unit, tenth[i].value, value, growth);
    if (repeatable && !(growth <= kMostGrowth) && violation.empty()) {
      violation = format("%s: %.1f times as many for ten times the peers", name, growth);
    }
  }
  return violation;
}

std::string simulate_full_host(uint32_t peers) {
  return Run::perform(std::make_unique<FullHost>(peers));
}

}  // namespace sim

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

// recovery::Peer::step(Time). A Time is passed as its one member is.
SIM_WRAP(
    sim::Duration::rep,
    _ZN7rebound8recovery4Peer4stepENSt6chrono10time_pointINS2_3_V212steady_clockENS2_8durationIlSt5ratioILl1ELl1000000000EEEEEE,
    void* peer, sim::Duration::rep now) {
  ++sim::this_process()->usage.peer_steps;
  return __real__ZN7rebound8recovery4Peer4stepENSt6chrono10time_pointINS2_3_V212steady_clockENS2_8durationIlSt5ratioILl1ELl1000000000EEEEEE(
      peer, now);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
