#include "scale.hpp"

#include <sys/resource.h>

#include <cmath>
#include <cstdio>

#include "recovery/listener.hpp"
#include "run.hpp"

namespace sim {
namespace {

constexpr uint64_t kSeed = 1;
constexpr size_t kRanks = 128;
constexpr Duration kOutage = 20s;  // Of a full host.
constexpr double kListenerRoom = recovery::Listener::kMaxCallers;
constexpr uint32_t kBurst = 4;
constexpr size_t kBusyOneIn = 16;  // At each end.
// With ten times the peers. What is quadratic grows some 40 times at the smallest size tested.
constexpr double kMostGrowth = 15;
constexpr double kOnlyShown = INFINITY;

struct Figure {
  const char* name;
  const char* unit;
  double value;
  double most_growth = kMostGrowth;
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

double peak(const std::vector<Program*>& programs, Gauge Usage::*gauge) {
  size_t most = 0;
  for (const Program* program : programs)
    most = std::max(most, (program->node.process.usage.*gauge).peak);
  return static_cast<double>(most);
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
  figures_ = {
      {"turns of its background thread", "count", count(hub.usage.turns)},
      // Their timers run for as long as they wait for their turn.
      {"turns of its peers' threads", "count", sum(peers_, &Usage::turns), 20},
      {"steps of peers", "count", count(hub.usage.peer_steps)},
      {"verbs that can block", "count", count(hub.usage.commands)},
      {"doorbells", "count", count(hub.usage.doorbells)},
      {"calls", "count", count(hub.usage.calls_made + hub.usage.calls_taken)},
      {"allocations", "count", count(heap.allocations)},
      {"peak heap", "KiB", count(heap.bytes.peak) / 1024},
      {"modelled time to recover", "ms", milliseconds(pause), kOnlyShown},
      {"CPU time to connect", "ms", milliseconds(connecting), kOnlyShown},
      {"CPU time to recover", "ms", milliseconds(recovering), kOnlyShown},
      {"CPU time to close", "ms", milliseconds(cpu_time_ - connecting - recovering), kOnlyShown},
      {"CPU time of the whole model", "ms", milliseconds(cpu_time() - began), kOnlyShown},
      {"memory of the whole model", "KiB", peak_resident_kib(), kOnlyShown}};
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
  std::printf("%s\t%.1f\tat most %.0f\n", name, value, most);
  if (value > most && excess_.empty())
    excess_ = format("%s: %.1f, which is more than %.1f", name, value, most);
}

void FullHost::direct() {
  const auto calls = [this] {
    return sum(ranks_, &Usage::calls_made) + sum(peers_, &Usage::calls_made);
  };
  connect();
  const double calls_before = calls();
  const double links_before = sum(ranks_, &Usage::links);
  // At the start every program calls every other, which nothing can spread out.
  for (Node& node : job_.nodes) node.process.usage.callers.peak = 0;

  reset_under_work(kOutage);
  const double calls_until_back = calls();
  const Time back = now();
  for (const Lane& lane : busy_) {
    while (lane.flow->in_flight()) {
      SIM_REQUIRE(now() - back <= patience_, "hang: endpoint %u", lane.flow->ledger.id());
      scheduler_.sleep(100us);
    }
  }
  const auto busy = static_cast<double>(busy_.size());
  const double channels = static_cast<double>(lanes_.size()) / 2;
  bound("idle channels in 100 that are back before the last with work",
        100 * (sum(ranks_, &Usage::links) - links_before - busy) / (channels - busy), 10);
  settle();
  scheduler_.sleep(kPatience);
  bound("calls a second in the outage, for each channel with work",
        (calls_until_back - calls_before) / busy / (kOutage / 1s), 5);
  bound("calls after the outage, for each channel", (calls() - calls_until_back) / channels, 4);
  bound("callers waiting at a rank's listener", peak(ranks_, &Usage::callers), kListenerRoom);
  bound("callers waiting at a peer's listener", peak(peers_, &Usage::callers), kListenerRoom);
  exchange();
  finish();
  bound("calls under way in one process",
        std::max(peak(ranks_, &Usage::calls), peak(peers_, &Usage::calls)), 64);
  SIM_REQUIRE(excess_.empty(), "%s", excess_.c_str());
}

}  // namespace

std::string simulate_hub(uint32_t peers) {
  Figures tenth;
  Figures whole;
  std::string violation = Run::perform(std::make_unique<Hub>(peers / 10, tenth));
  if (violation.empty()) violation = Run::perform(std::make_unique<Hub>(peers, whole));
  for (size_t i = 0; i < whole.size(); ++i) {
    const auto [name, unit, value, most_growth] = whole[i];
    const double growth = value / tenth[i].value;
    std::printf("%s\t%s\t%.1f\t%.1f\t%.1f\n", name, unit, tenth[i].value, value, growth);
    if (!(growth <= most_growth) && violation.empty()) {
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
