// Draws a run, starts its faults and takes it through its phases.
#include "world.hpp"

#include <bit>

#include "recovery/counters.hpp"
#include "run.hpp"

namespace sim {
namespace {

using Call = Fabric::Call;
using Page = Options::Page;

constexpr Duration kForEver = 10 * 365 * 24h;
// Until a device is at rest. A reset may have to end first.
constexpr Duration kLongestPausing = 15s;
// The most that the failback delay grows to, with room for one more failed try.
constexpr int kLongestDelays = 2 * 64;

constexpr int kFlaps = 24;

constexpr std::array kTroubleNames{
    "reset",          "reset-all",    "rename",          "port-flap",
    "flapping",       "pause",        "gid-change",      "qp-fatal",
    "cq-error",       "blackhole",    "verbs-busy",      "post-fails",
    "no-descriptors", "control-down", "swallow",         "lull",
    "stop",           "kill",         "close",           "exit",
    "gone",           "stuck",        "dead-port",       "dead-path",
    "long-pause",     "cut-off",      "no-locked-memory"};

void draw_kernel(Options& options) {
  Random& random = dice();
  options.page = random.pick(
      {Page::kNone, Page::kNone, Page::kNone, Page::kProposal, Page::kOpenEuler, Page::kFreed});
  options.revokes_early =
      options.page == Page::kNone ? random.one_in(2) : options.page != Page::kFreed;
  options.fatal_early = random.one_in(4);
  options.lies_early = random.one_in(3);
  options.port_events = random.one_in(4);
  options.announces = !random.one_in(3);
  options.false_news_odds = random.pick({0U, 2U});
  options.own_flushes = random.one_in(2);
  options.limits.queue_depth = random.pick({4, 8, 16, 128});
  options.limits.shared_depth =
      random.pick({0, 0, 20, 20, 32, 64, 64, random.one_in(4) ? 512 : 64});
  options.limits.completions = options.limits.shared_depth == 20 ? 32 : 4096;
  options.limits.read_segments = random.pick({1, 2, 4});
}

void draw_troubles(Options& options) {
  Random& random = dice();
  for (uint32_t count = random.below(6); count != 0; --count) {
    const auto other = static_cast<Trouble>(random.below(static_cast<int>(Trouble::kSwallow)));
    const auto ending = random.pick({Trouble::kKill, Trouble::kClose, Trouble::kExit});
    options.troubles.push_back(random.one_in(3)    ? Trouble::kReset
                               : random.one_in(10) ? ending
                                                   : other);
  }
  if (options.troubles.empty() && random.one_in(2)) options.troubles = {Trouble::kLull};
  // Two of these together could outlast the time-out.
  if (!options.troubles.empty() && random.one_in(12)) {
    random.among(options.troubles) =
        random.pick({Trouble::kSwallow, Trouble::kStop, Trouble::kGone, Trouble::kStuck,
                     Trouble::kLongPause, Trouble::kCutOff, Trouble::kNoLockedMemory});
  } else if (!options.troubles.empty() && options.most_nics > 1 && random.one_in(5)) {
    random.among(options.troubles) =
        random.pick({Trouble::kGone, Trouble::kStuck, Trouble::kDeadPort, Trouble::kDeadPath,
                     Trouble::kLongPause});
  }
  // Some promises hold only if nothing else goes wrong.
  if (std::ranges::count(options.troubles, Trouble::kLongPause) != 0 && random.one_in(2)) {
    options.troubles = {Trouble::kLongPause};
    options.call_loss_odds = options.call_delay_odds = 0;
  } else if (options.most_nics > 1 && random.one_in(40)) {
    options.troubles = {Trouble::kFlapping};
  }
  options.longest_outage = random.one_in(30) ? 3s : random.one_in(3) ? 60ms : 8ms;
}

void draw_nics(Options& options) {
  using Wiring = Options::Wiring;
  Random& random = dice();
  options.most_nics = random.pick({1, 1, 1, 1, 2, 2, 3});
  options.wiring = random.pick({Wiring::kFlat, Wiring::kRouted, Wiring::kIsolated});
  options.knows_subnets = !random.one_in(4);
  options.has_gateway = random.one_in(2);
  options.strangers = random.one_in(2);
  options.failback_delay = random.pick<Duration>({0s, 5ms, 5ms, 200ms, 200ms, 10s, 10s, kForEver});
}

Options draw_options() {
  Random& random = dice();
  const auto odds = [&](uint32_t often) { return random.pick({0U, 0U, often, 8 * often}); };
  Options options;
  draw_kernel(options);
  draw_nics(options);
  options.latency = random.spread(1us, 200us);
  options.stall_odds = odds(10);
  options.ack_loss_odds = odds(5);
  options.cut_odds = odds(6);
  options.echo_odds = random.one_in(8) ? 10 : 0;
  options.straggler_odds = odds(6);
  options.ack_timeout = random.pick<uint8_t>({6, 8, 10, 14});
  options.preemption_odds = odds(6);
  options.control_over_nic = random.one_in(2);
  options.call_loss_odds = odds(5);
  options.call_delay_odds = odds(3);
  options.few_qps = random.pick({0, 0, 0, 0, 2, 2, 4});
  options.no_qp_error = random.pick({ENOSPC, EPERM, ENOMEM, EINVAL, EAGAIN});
  options.hosts = options.few_qps != 0 ? random.pick({3, 4, 4, 5}) : random.pick({2, 2, 2, 3, 4});
  options.crowded = random.one_in(150);
  if (options.crowded) options.hosts = 20;
  if (random.one_in(6))
    options.last_release = random.pick({Release::kFirst, Release::kFirst, Release::kParks});
  options.processes = options.hosts + static_cast<int>(random.one_in(4));
  options.pace = random.spread(10us, 4ms);
  options.floods = random.one_in(20);
  options.misuse_odds = random.one_in(5) ? 12 : 0;
  options.cancel_odds = random.one_in(3) ? 10 : 0;
  draw_troubles(options);
  // Resets that show at once and end late, so that old NICs work on beside the next links.
  if (options.most_nics > 1 && random.one_in(5)) {
    options.troubles.assign(4, Trouble::kReset);
    options.longest_outage = 60ms;
    options.page = Page::kProposal;
    options.revokes_early = true;
    options.ack_loss_odds = 3;
    options.call_loss_odds = options.call_delay_odds = options.few_qps = 0;
    options.cancel_odds = random.pick({0U, 4U});
  }
  return options;
}

class World final : public Run {
 public:
  World(uint64_t seed, Scheduler::Tracer tracer) : Run(seed, std::move(tracer), draw_options) {}

 private:
  void direct() override;
  void give_work(uint32_t most);
  void meet_everyone();
  void sit_out_outage();
  void expect_back_off(Duration time);
  void expect_homecoming();
  void expect_stillness();
  void expect_damping();
  void ration_qps();
  bool can_get_qp(Device& device, const Process& process);

  Device& draw_device();
  void suffer(Trouble trouble);
  void strike(Trouble trouble, Device& device);
  Duration strike_device(Trouble trouble, Device& device, Duration length);
  Duration strike_process(Trouble trouble, Host& host, Duration length);
  Duration strike_for_long(Trouble trouble, Device& device);
  bool lose(Trouble trouble, Device& device, Duration length);
  Duration keep_flapping(Device& device, Duration period);
  bool service(Device& device, Duration length, bool reloads);
  std::vector<Node*> nodes_on(const Host& host);

  Time calm_at_ = now();
  std::set<const Device*> in_service_;
  Duration flapped_for_{};
};

void World::give_work(uint32_t most) {
  for_each_program([&](Program& program) {
    const bool idles = options_.crowded && &program.node != &job_.nodes[0] && !dice().one_in(6);
    if (!idles) program.give_work(dice().below(most + 1));
  });
}

void World::meet_everyone() {
  await(
      [this] { return job_.offers.size() < job_.nodes.size() ? "a program offers nothing" : ""; });
  Program& first = *job_.nodes[0].programs[0];
  for (Flow* flow : std::exchange(job_.offers, {})) {
    first.ask([&first, flow] {
      first.open(*flow);
      flow->issue(2);
    });
  }
  if (dice().one_in(2)) return;
  job_.network.lossy = false;
  settle();
  job_.network.lossy = true;
}

// Whatever has another pair of ports goes on meanwhile, and the rest has work to fail all through.
void World::sit_out_outage() {
  const Job::Outage& outage = job_.outage;
  if (options_.most_nics > 1) {
    scheduler_.sleep(std::max(calm_at_, now()) - now());
    job_.network.lossy = false;
    give_work(3);
    // Until a reset shows, verbs on that device block the background thread for seconds.
    const bool blocks = outage.trouble == Trouble::kGone || outage.trouble == Trouble::kStuck;
    scheduler_.sleep(blocks ? 5s : 1s);
    await([this]() -> std::string {
      for (Flow& flow : job_.flows) {
        const char* awaited = flow.is_unhindered() ? flow.awaits() : nullptr;
        if (awaited)
          return format("endpoint %u has ports, but waits for %s", flow.ledger.id(), awaited);
      }
      return "";
    });
    job_.network.lossy = true;
  }
  expect_back_off(dice().spread(1s, options_.timeout));
  give_work(2);
  if (outage.end < outage.begin + 1h) calm_at_ = std::max(calm_at_, outage.end + 20ms);
  patience_ += 4 * options_.timeout;
}

// A link that connects and carries nothing lasts for the NIC's retries, which pace its calls.
void World::expect_back_off(Duration time) {
  for (Node& node : job_.nodes) node.process.usage.calls_made = node.process.usage.links = 0;
  scheduler_.sleep(time);
  for (const Node& node : job_.nodes) {
    const Usage& usage = node.process.usage;
    const uint64_t channels = node.programs.size() * job_.nodes.size();
    SIM_REQUIRE(usage.calls_made <= channels * (300 + time / 30ms) + 2 * usage.links,
                "%s makes %lu calls in an outage", node.process.name.c_str(), usage.calls_made);
  }
}

void World::expect_homecoming() {
  if (options_.most_nics == 1 || options_.failback_delay == kForEver) return;
  scheduler_.sleep(kLongestDelays * options_.failback_delay + 20s);
  for (Device& device : job_.devices) {
    // An idle link stays wherever it is if its peer has left without a word.
    std::set<const Process*> orphaned;
    for (const Qp* qp : device.life().qps) {
      if (!qp || !qp->away) continue;
      orphaned.insert(qp->home->process);
      SIM_REQUIRE(!job_.network.knows(qp->tokens.second), "%s stays on %s in the calm",
                  qp->home->process->name.c_str(), device.name.c_str());
    }
    for (const CompletionChannel* channel : device.life().channels) {
      const Process& process = *channel->home->process;
      SIM_REQUIRE(channel->destroyed || orphaned.contains(&process) ||
                      std::ranges::count(process.homes, &device) != 0,
                  "%s keeps queues on %s in the calm", process.name.c_str(), device.name.c_str());
    }
  }
}

// Where a channel has another pair of ports, each return takes twice as long as the last. A port
// that stays up for several times the delay does not count as flapping.
void World::expect_damping() {
  if (options_.troubles != std::vector{Trouble::kFlapping} ||
      flapped_for_ / kFlaps > 4 * options_.failback_delay)
    return;
  // Finding that pair by trial takes more offers.
  if (options_.wiring == Options::Wiring::kIsolated && !options_.knows_subnets) return;
  const auto returns =
      std::bit_width(static_cast<uint64_t>(flapped_for_ / options_.failback_delay));
  for_each_program([&](const Program& one) {
    for_each_program([&](const Program& other) {
      const uint32_t moves = job_.network.moves(one.address.token, other.address.token);
      SIM_REQUIRE(moves <= 4 + 2 * returns || !job_.connects(one, other),
                  "a flapping port moves a channel of %s %u times", one.node.process.name.c_str(),
                  moves);
    });
  });
}

void World::expect_stillness() {
  for (Node& node : job_.nodes) node.process.usage.turns = 0;
  scheduler_.sleep(2s);
  for (const Node& node : job_.nodes) {
    SIM_REQUIRE(node.process.usage.turns == 0, "%s wakes up with nothing to do",
                node.process.name.c_str());
  }
}

// Where parking promises nothing, the device soon gets one more QP.
void World::ration_qps() {
  for (Device& device : job_.devices) {
    if (device.host.release == Release::kFirst || dice().one_in(4)) continue;
    device.limits.qps = 2 + static_cast<int>(dice().below(options_.few_qps - 1));
  }
  job_.fabric.on_no_qp = [this](Device& device, const Process& process) {
    if (dice().one_in(4) && !can_get_qp(device, process)) ++device.limits.qps;
  };
}

// It can park links of its own, or a peer that it has work with can park one on that device. A
// plea names only a home address, so the second is not promised where links can move.
bool World::can_get_qp(Device& device, const Process& process) {
  const Node& node = *std::ranges::find(job_.nodes, &process, [](Node& n) { return &n.process; });
  size_t own = 0;
  bool helped = false;
  for (const Qp* qp : device.life().qps) {
    if (!qp || (qp->far_device && qp->far_device->host.release == Release::kFirst)) continue;
    const Process* holder = qp->home->process;
    own += holder == &process;
    const Qp* far = qp->far_device ? qp->far_device->life().qps.find(qp->far_number) : nullptr;
    if (!far || holder == &process || holder->stopped()) continue;
    helped = helped || std::ranges::any_of(node.flows, [&](const Flow* flow) {
               return flow->busy_between(process, *holder) ||
                      flow->busy_between(process, *far->home->process);
             });
  }
  return own >= node.programs.size() ||
         (helped && node.programs.size() == 1 && options_.most_nics == 1);
}

void World::direct() {
  for (int i = 1; i <= options_.hosts; ++i) {
    const Release release = i == options_.hosts ? options_.last_release : Release::kMoves;
    const uint32_t most = release == Release::kMoves ? options_.most_nics : 1;
    add_host(dice().one_in(3) ? 1 + dice().below(most) : most).release = release;
  }
  if (options_.few_qps != 0) ration_qps();
  for (int i = 0; i < options_.processes; ++i) {
    start_node(job_.hosts[i % options_.hosts], dice().one_in(10) ? 2 : 1);
  }
  SIM_TRACE(
      "%d hosts, %d processes; page %d%s%s%s; queues of %d, SRQ of %d%s", options_.hosts,
      options_.processes, static_cast<int>(options_.page), options_.revokes_early ? ", probe" : "",
      options_.fatal_early ? ", early DEVICE_FATAL" : "",
      options_.lies_early ? ", early false success" : "", options_.limits.queue_depth,
      options_.limits.shared_depth, options_.control_over_nic ? "; calls go over the NIC" : "");
  SIM_TRACE("up to %u NICs, wiring %d%s%s, failback after %g s; the last host has release %d",
            options_.most_nics, static_cast<int>(options_.wiring),
            options_.knows_subnets ? "" : ", subnets unknown",
            options_.has_gateway ? ", a gateway" : "",
            std::chrono::duration<double>(options_.failback_delay).count(),
            static_cast<int>(options_.last_release));
  // Each pair of ports without a path may be tried, for as long as the NIC retries.
  if (options_.wiring == Options::Wiring::kIsolated && options_.has_gateway) {
    patience_ += (options_.most_nics - 1) * options_.most_nics * 8 * 4096ns *
                 (1 << options_.ack_timeout) * (options_.few_qps != 0 ? 3 : 1);
  }
  // So may each pair of addresses, for a second and the wait after it.
  if (options_.wiring == Options::Wiring::kIsolated && options_.control_over_nic)
    patience_ += (options_.most_nics - 1) * options_.most_nics * 1300ms;
  const Duration first_patience = patience_;
  const auto is_fault = [](Trouble trouble) { return trouble != Trouble::kLull; };
  job_.fabric.faultless = std::ranges::none_of(options_.troubles, is_fault) &&
                          options_.misuse_odds == 0 && options_.cancel_odds == 0;
  const uint64_t recoveries = recovery::counters().recoveries;
  options_.crowded ? meet_everyone() : give_work(options_.few_qps != 0 ? 16 : 8);
  for (const Trouble trouble : options_.troubles) suffer(trouble);
  if (job_.outage.struck()) sit_out_outage();
  scheduler_.sleep(std::max(calm_at_, now()) - now());
  job_.network.lossy = false;
  SIM_TRACE("calm begins");
  settle();

  expect_damping();

  if (job_.outage.struck() || dice().one_in(options_.most_nics > 1 ? 3 : 8)) {
    scheduler_.sleep(6s);
    // More patience means a fault that may still last.
    if (patience_ == first_patience) {
      expect_homecoming();
      expect_stillness();
    }
    give_work(job_.outage.struck() ? 16 : 4);
    settle();
  }
  // A peer that misses the news of parking rightly finds its link broken.
  SIM_REQUIRE(!job_.fabric.faultless || options_.call_loss_odds != 0 ||
                  recovery::counters().recoveries == recoveries,
              "an outage is reported in a run without faults");
  finish();
}

Device& World::draw_device() {
  return options_.crowded && !dice().one_in(4) ? job_.devices[0] : dice().among(job_.devices);
}

// Returns once it has struck: at a random time, or exactly at some verb.
void World::suffer(Trouble trouble) {
  if (calm_at_ > now() && dice().one_in(3))
    scheduler_.sleep(std::min<Duration>(calm_at_ - now(), 3s));
  give_work(4);
  const Call trigger =
      dice().pick({Call::kDoorbell, Call::kDoorbell, Call::kPoll, Call::kQuery, Call::kCommand});
  uint32_t countdown = dice().below(trigger == Call::kQuery ? 8 : 40);
  bool struck = false;
  Fiber& director = *scheduler_.running();
  job_.fabric.on_call = [&](Device& device, Call call) {
    if (struck || call != trigger || countdown-- != 0) return;
    struck = true;
    strike(trouble, dice().one_in(2) ? device : draw_device());
    scheduler_.wake(director, 0s);
  };
  scheduler_.wait(dice().one_in(5) ? now() + dice().spread(10us, 20ms)
                                   : std::max(calm_at_, now()) + 50ms);
  job_.fabric.on_call = nullptr;
  if (!struck) strike(trouble, draw_device());
  if (options_.most_nics > 1 && trouble < Trouble::kSwallow && trouble != Trouble::kFlapping &&
      dice().one_in(4)) {
    strike(trouble, draw_device());
  }
  give_work(2);
}

void World::strike(Trouble trouble, Device& device) {
  SIM_TRACE("FAULT %s on %s", kTroubleNames[static_cast<size_t>(trouble)], device.name.c_str());
  Duration length = dice().spread(options_.longest_outage / 32, options_.longest_outage);
  if (trouble >= Trouble::kGone) {
    length = strike_for_long(trouble, device);
  } else if (trouble >= Trouble::kStop || trouble == Trouble::kNoDescriptors) {
    length = strike_process(trouble, device.host, length);
  } else {
    length = strike_device(trouble, device, length);
  }
  calm_at_ = std::max(calm_at_, now() + length);
}

// These return how long it may last.
Duration World::strike_device(Trouble trouble, Device& device, Duration length) {
  switch (trouble) {
    case Trouble::kResetAll:
      for (Device& each : job_.devices) each.reset({length});
      return 3 * length;
    case Trouble::kPortFlap:
      device.flap_port(length);
      break;
    case Trouble::kFlapping:
      return keep_flapping(device, length);
    case Trouble::kPause:
      return service(device, length, dice().one_in(2)) ? 4 * length : 0s;
    case Trouble::kGidChange:
      device.move_gid(length);
      break;
    case Trouble::kQpFatal:
      if (device.break_qp(false) && dice().one_in(4)) device.failing_destroys = 2;
      return 0s;
    case Trouble::kCqError:
      device.break_queue();
      return 0s;
    case Trouble::kBlackhole:
      if (now() < device.deaf_until) return 0s;
      device.deaf_to = &dice().among(job_.devices);
      device.deaf_until = now() + length;
      break;
    case Trouble::kVerbsBusy:
      device.busy_until = std::max(device.busy_until, now() + length);
      device.busy_error = dice().pick({0, EBUSY, ENOMEM, ETIMEDOUT});
      dice().one_in(3) ? device.break_queue() : device.break_qp(false);
      break;
    case Trouble::kPostFails:
      device.failing_posts = 1 + static_cast<int>(dice().below(4));
      return 0s;
    case Trouble::kControlDown:
      device.host.control_down_until = std::max(device.host.control_down_until, now() + 4 * length);
      return 4 * length;
    case Trouble::kLull:
      for_each_program([](Program& program) { program.compute_until(now() + 15s); });
      return 15s;
    case Trouble::kSwallow:
      if (device.break_qp(true)) patience_ += options_.timeout / 2;
      return 0s;
    default:
      // The first sign of it may be an error on one queue.
      if (dice().one_in(3)) dice().one_in(4) ? device.break_queue() : device.break_qp(false);
      device.reset({length, trouble == Trouble::kRename});
      return 3 * length;
  }
  return length;
}

Duration World::keep_flapping(Device& device, Duration period) {
  const int flaps = options_.troubles.size() == 1 ? kFlaps : 4;
  period = std::min<Duration>(period, 100ms);
  for (int flap = 0; flap < flaps; ++flap) {
    scheduler_.after(flap * period, [this, &device, period] {
      device.flap_port(dice().spread(period / 8, period * 3 / 4));
      give_work(dice().below(2));
    });
  }
  if (options_.troubles.size() == 1) device.lost_until = now() + flaps * period;
  return flapped_for_ = flaps * period;
}

// As the operator: pause, perhaps reload the driver once all are at rest, and resume. A short pause
// may end before that.
bool World::service(Device& device, Duration length, bool reloads) {
  if (device.host.release != Release::kMoves || !in_service_.insert(&device).second) return false;
  const std::vector<Node*> nodes = nodes_on(device.host);
  for (Node* node : nodes) node->pause(device);
  scheduler_.spawn("operator", nullptr, [this, &device, nodes, reloads, start = now(), length] {
    const Time end = start + length;
    const auto delays = [&](Node* node) { return node->delays_pause(device); };
    while (now() < end && std::ranges::any_of(nodes, delays)) {
      SIM_REQUIRE(now() - start < kLongestPausing, "hang: %s does not come to rest",
                  device.name.c_str());
      scheduler_.sleep(std::min(end - now(), std::max<Duration>(200us, (now() - start) / 4)));
    }
    if (now() < end) {
      mark<"sim: a paused device comes to rest">();
      if (reloads)
        device.reset({std::min<Duration>(length, 4ms), dice().one_in(2), Device::Stage::kRemoved,
                      end - now()});
      scheduler_.sleep(end - now());
    }
    SIM_TRACE("resumes %s", device.name.c_str());
    for (Node* node : nodes) node->resume(device);
    in_service_.erase(&device);
  });
  return true;
}

std::vector<Node*> World::nodes_on(const Host& host) {
  std::vector<Node*> nodes;
  for (Node& node : job_.nodes) {
    if (&node.process.host == &host && !node.process.dead && !node.exited()) nodes.push_back(&node);
  }
  return nodes;
}

Duration World::strike_process(Trouble trouble, Host& host, Duration length) {
  const std::vector<Node*> nodes = nodes_on(host);
  if (nodes.empty()) return 0s;
  Node& node = *dice().among(nodes);
  if (trouble == Trouble::kNoDescriptors) {
    node.process.no_descriptors_until = now() + length;
    dice().among(host.devices)->break_qp(false);
    return length;
  }
  if (trouble == Trouble::kStop) {
    length = dice().one_in(2) ? 60s : dice().spread(10ms, 30s);
    node.process.stop_until(now() + length);
    return length;
  }
  if (trouble == Trouble::kKill) {
    node.kill();
  } else {
    const bool exits = trouble == Trouble::kExit && node.programs.size() == 1;
    dice().among(node.programs)->end(exits ? Program::Ending::kExit : Program::Ending::kClose);
  }
  scheduler_.after(length / 2, [this, &host] {
    start_node(host, 1);
    job_.nodes.back().programs.front()->give_work(4);
  });
  return length;
}

// Half of these end some time after the time-out, and the others never.
Duration World::strike_for_long(Trouble trouble, Device& device) {
  // Peers wait without limit for a host that was last heard to be in a pause.
  const bool pauses =
      trouble == Trouble::kLongPause || std::ranges::count(options_.troubles, Trouble::kPause) != 0;
  const bool ends = trouble != Trouble::kNoLockedMemory && (pauses || dice().one_in(2));
  const Duration length = ends ? dice().spread(options_.timeout - 1s, 2 * options_.timeout) : 24h;
  Job::Outage& outage = job_.outage;
  if (trouble == Trouble::kCutOff) {
    device.host.control_down_until = now() + length;
    for (Device* nic : device.host.devices) {
      nic->deaf_to = nullptr;
      nic->deaf_until = nic->lost_until = now() + length;
    }
  } else if (trouble == Trouble::kNoLockedMemory) {
    for (Node& node : job_.nodes) {
      // Room for some chunks of buffers, and for a region or two.
      const size_t limit = (dice().below(3) << 21) + dice().below(1 << 17);
      if (&node.process.host == &device.host) node.process.pin_limit = limit;
    }
    device.reset({4ms});
  } else if (trouble == Trouble::kLongPause) {
    outage.unlinks = dice().one_in(2);
    if (!service(device, length, outage.unlinks)) return 0s;
    device.lost_until = now() + length;
    if (options_.troubles.size() == 1 && options_.call_loss_odds + options_.call_delay_odds == 0) {
      for (Flow& flow : job_.flows) flow.note_pause();
    }
  } else {
    if (!lose(trouble, device, length)) return 0s;
    if (options_.most_nics > 1 && dice().one_in(3)) lose(trouble, draw_device(), length);
  }
  outage.trouble = trouble;
  outage.begin = now();
  outage.end = now() + length;
  outage.host = &device.host;
  return 20ms;
}

bool World::lose(Trouble trouble, Device& device, Duration length) {
  if (device.lost_until != Time()) return false;
  if (trouble == Trouble::kDeadPort) {
    device.flap_port(length);
  } else if (trouble == Trouble::kDeadPath) {
    const Qp* qp = device.draw_qp();
    device.dead_path = qp && qp->far_device ? qp->far_device : &draw_device();
  } else {
    const bool stuck = trouble == Trouble::kStuck;
    const auto stage = stuck ? Device::Stage::kResetting : Device::Stage::kRemoved;
    if (!device.reset({4ms, false, stage, length})) return false;
    if (stuck) job_.outage.stuck.push_back(&device);
  }
  SIM_TRACE("%s is lost%s%s", device.name.c_str(), device.dead_path ? " to " : "",
            device.dead_path ? device.dead_path->name.c_str() : "");
  device.lost_until = now() + length;
  return true;
}

}  // namespace

std::string simulate(uint64_t seed, Scheduler::Tracer tracer) {
  return Run::perform(std::make_unique<World>(seed, std::move(tracer)));
}

}  // namespace sim
