#include "run.hpp"

namespace sim {

// An old release's peer stays on a device until its fence. A first call knows two addresses. An
// interface reaches itself through one QP.
bool Job::connects(const Program& one, const Program& other) const {
  if (std::min(one.node.process.host.release, other.node.process.host.release) != Release::kMoves) {
    const auto spared = [](const Program& program) {
      return std::ranges::all_of(program.rails,
                                 [](Device* nic) { return nic->lost_until == Time(); });
    };
    return spared(one) && spared(other);
  }
  const auto reaches = [this](const Program& from, const Program& to) {
    const size_t known = std::min<size_t>(to.rails.size(), options.control_over_nic ? 2 : SIZE_MAX);
    return std::ranges::any_of(from.rails, [&](const Device* near) {
      return std::ranges::any_of(std::span(to.rails).first(known), [&](const Device* far) {
        return !near->was_lost() && !far->was_lost() && near->is_wired_to(*far) &&
               (&from != &to || near == far) && near->dead_path != far && far->dead_path != near;
      });
    });
  };
  return reaches(one, other) && reaches(other, one);
}

void Run::prepare() {
  try {
    const transport::Signal alarm;
    const transport::Epoch epoch(0, alarm);
  } catch (const std::system_error&) {  // There is no device yet.
  }
}

std::string Run::perform(std::unique_ptr<Run> run) {
  Scheduler& scheduler = run->scheduler_;
  if (scheduler.run(scheduler.spawn("", nullptr, [&run] { run->direct(); }))) return "";
  // Its threads stand in the middle of the product's code.
  static auto& abandoned = *new std::vector<std::unique_ptr<Run>>;
  abandoned.push_back(std::move(run));
  return scheduler.violation();
}

Host& Run::add_host(uint32_t nics) {
  const size_t number = job_.hosts.size();
  rebound::protocol::Ip address{};
  address[10] = address[11] = 0xff;
  address[12] = 192;
  address[14] = static_cast<uint8_t>(number >> 8);
  address[15] = static_cast<uint8_t>(number);
  Host& host = job_.hosts.emplace_back(Host{"h" + std::to_string(number), address});
  for (uint32_t i = 0; i < nics; ++i) job_.devices.emplace_back(job_.fabric, host);
  return host;
}

Node& Run::start_node(Host& host, int interfaces) {
  const std::string name = host.name + ".p" + std::to_string(job_.nodes.size());
  return job_.nodes.emplace_back(job_, host, name, interfaces);
}

// First with the programs that compute left to it, and only then with all awake.
void Run::settle() {
  for (int round = 0; round < 2; ++round) {
    await([this] { return unsettled(); });
    for (Flow& flow : job_.flows) flow.check(true);
    for_each_program([](Program& program) { program.wake_up(); });
  }
}

std::string Run::unsettled() {
  std::string what;
  for_each_program([&](const Program& program) {
    if (program.working() || (program.left() && !program.done())) {
      what = program.node.process.name + " is in a call";
    }
  });
  for (auto flow = job_.flows.begin(); what.empty() && flow != job_.flows.end(); ++flow) {
    if (const char* awaited = flow->awaits()) {
      what = "endpoint " + std::to_string(flow->ledger.id()) + " waits for " + awaited;
    }
  }
  return what;
}

void Run::await(const std::function<std::string()>& missing) {
  const Time start = now();
  for (std::string what; !(what = missing()).empty();) {
    SIM_REQUIRE(now() - start <= patience_, "hang: %s", what.c_str());
    scheduler_.sleep(std::max<Duration>(1ms, (now() - start) / 2));
  }
}

void Run::finish() {
  SIM_TRACE("the job ends");
  job_.fabric.faultless = false;
  for_each_program([](Program& program) { program.end(Program::Ending::kClose); });
  await([this]() -> std::string {
    const auto node = std::ranges::find(job_.nodes, false, &Node::exited);
    return node == job_.nodes.end() ? "" : node->process.name + " does not finish closing";
  });
  for (Flow& flow : job_.flows) flow.check(false);
}

}  // namespace sim
