#include "job.hpp"
#include "recovery/supervisor.hpp"

namespace sim {
namespace {

// How many of its regions a program looks at after each poll.
constexpr size_t kLooks = 8;

transport::DeviceInfo describe(const Device& nic, const Options& options) {
  const rebound::protocol::PortAddress address{nic.gid, 0, rebound::protocol::Fabric::kRoceV2,
                                               IBV_MTU_4096, 0};
  const transport::Port port{nic.name,
                             nic.name,
                             1,
                             address,
                             1e10,
                             size_t{1} << 30,
                             {.ack_timeout = options.ack_timeout},
                             nic.control_address(),
                             options.knows_subnets ? Device::kPrefixBits : uint8_t{0}};
  return {nic.name,
          nic.guid,
          transport::kMaxSegments,
          static_cast<size_t>(nic.limits.read_segments),
          {port}};
}

// On isolated rails, only first NICs make homes that all can reach. Some interfaces do not move.
std::vector<Device*> draw_rails(const Host& host, const Options& options) {
  std::vector<Device*> rails = host.devices;
  if (rails.size() == 1) return rails;
  if (options.wiring != Options::Wiring::kIsolated && dice().one_in(3))
    std::swap(rails[0], dice().among(rails));
  if (dice().one_in(16)) rails.resize(1);
  return rails;
}

Program::Habit draw_habit() {
  return static_cast<Program::Habit>(dice().below(3));
}

template <class T>
T take_any(std::vector<T>& items) {
  std::swap(dice().among(items), items.back());
  T item = items.back();
  items.pop_back();
  return item;
}

}  // namespace

Node::Node(Job& job, Host& host, const std::string& name, int interfaces)
    : process(name, host), job_(job) {
  for (const Device* nic : host.devices) slots_.push_back({nic, describe(*nic, job.options)});
  for (int i = 0; i < interfaces; ++i) {
    programs.push_back(std::make_unique<Program>(job, *this, draw_rails(host, job.options)));
    process.homes.push_back(programs.back()->rails[0]);
  }
  process.on_command = [this] { check_command(); };
  background_ = &process.spawn(".bg", [this] { run(); });
}

void Node::run() {
  {
    recovery::Poller poller;
    const transport::Signal alarm;
    const recovery::Poller::Watch watch(poller, alarm.fd(), EPOLLIN, [&] { alarm.clear(); });
    std::deque<recovery::Supervisor> supervisors;
    for (Slot& slot : slots_)
      slot.supervisor = &supervisors.emplace_back(slot.info, job_.options.timeout, poller, alarm);
    poller_ = &poller;
    alarm_ = &alarm;
    for (size_t i = 0; i < programs.size(); ++i) programs[i]->start(i == 0 ? "" : ".2");

    for (bool unused = false;;) {
      if (!unused && std::ranges::all_of(programs, &Program::done)) {
        unused = true;
        for (Flow* flow : flows) flow->release(process);
      }
      for (const auto& errand : std::exchange(errands_, {})) errand();
      const Time next = process.dead ? now() + 1ms : step();
      if (unused && (process.dead || std::ranges::all_of(supervisors, &recovery::Supervisor::idle)))
        break;
      process.dead ? scheduler().nap() : poller.wait(next);
    }
    for (recovery::Supervisor& supervisor : supervisors) supervisor.drop_interfaces();
    alarm_ = nullptr;
  }
  SIM_TRACE("exits");
  SIM_REQUIRE(process.verbs_objects == 0 && process.descriptors == 0 && process.mappings == 0,
              "%s leaves %d verbs objects, %d descriptors and %d mappings behind",
              process.name.c_str(), process.verbs_objects, process.descriptors, process.mappings);
  exited_ = true;
}

Time Node::step() {
  Time next = kNever;
  for (Slot& slot : slots_) next = std::min(next, slot.supervisor->step(poller_->now()));
  for (Slot& slot : slots_) {
    if (slot.paused && !slot.at_rest && slot.supervisor->at_rest(poller_->now())) {
      SIM_TRACE("%s is at rest", slot.nic->name.c_str());
      slot.at_rest = true;
    }
    SIM_REQUIRE(!slot.at_rest || !slot.nic->is_open_in(process), "%s is at rest, but open",
                slot.nic->name.c_str());
  }
  return next;
}

void Node::check_command() const {
  for (const auto& program : programs) {
    SIM_REQUIRE(!program->holds_lock(scheduler().running() == background_),
                "a verb that can block is called under an interface's lock");
  }
}

void Node::ask(std::function<void()> errand) {
  errands_.push_back(std::move(errand));
  if (alarm_) alarm_->raise();
}

recovery::Connector& Node::open_interface(const std::vector<Device*>& rails) {
  std::vector<recovery::Berth> berths;
  berths.reserve(rails.size());
  for (const Device* nic : rails)
    berths.push_back(supervisor(*nic).berth(slot(*nic).info.ports.front()));
  const Options& options = job_.options;
  auto connector =
      std::make_shared<std::unique_ptr<recovery::Connector>>(std::make_unique<recovery::Connector>(
          berths, recovery::Connector::Options{{}, options.timeout, true, options.failback_delay},
          job_.network.open(*poller_, rails), *poller_));
  ask([connector, &home = supervisor(*rails[0])] { home.add(std::move(*connector)); });
  return **connector;
}

void Node::break_links(const Device& home, const std::vector<uint64_t>& generations) {
  recovery::FenceWaiter waiter(this, [](Node* node) { node->process.nudge(); });
  const std::weak_ptr<void> unfenced = waiter;
  ask([this, &home, generations, waiter = std::move(waiter)] {
    supervisor(home).break_links(generations, waiter, poller_->now());
  });
  while (!unfenced.expired() && !process.dead) process.spin(kNever);
}

void Node::pause(const Device& nic) {
  ask([this, &paused = slot(nic)] {
    paused.paused = true;
    if (!process.dead) paused.supervisor->pause();
  });
}

void Node::resume(const Device& nic) {
  ask([this, &paused = slot(nic)] {
    paused.paused = paused.at_rest = false;
    if (!process.dead) paused.supervisor->resume();
  });
}

void Node::kill() {
  process.kill();
  for (Device* nic : process.host.devices) nic->forget(process);
}

Program::Guard::Guard(Program& program) : program_(program) {
  program.core().lock().lock();
  program.locked_ = true;
}

Program::Guard::~Guard() {
  program_.locked_ = false;
  program_.core().lock().unlock();
}

bool Program::holds_lock(bool background) const {
  if (!background) return locked_ && scheduler().running() == thread_;
  if (locked_ || !core_) return false;
  return !std::unique_lock(core_->lock(), std::try_to_lock).owns_lock();
}

void Program::start(const std::string& name) {
  habit_ = draw_habit();
  thread_ = &node.process.spawn(name, [this] { run(); });
}

void Program::give_work(uint32_t actions) {
  if (std::exchange(actions_, actions_ + actions) == 0 && thread_) scheduler().wake(*thread_, 1us);
}

void Program::ask(std::function<void()> errand) {
  errands_.push_back(std::move(errand));
  if (thread_) scheduler().wake(*thread_, 1us);
}

void Program::compute_until(Time time) {
  computes_until_ = time;
  give_work(3);
}

void Program::wake_up() {
  if (habit_ != Habit::kComputes) return;
  habit_ = dice().pick({Habit::kPolls, Habit::kSleeps});
  if (thread_) scheduler().wake(*thread_, 1us);
}

void Program::end(Ending ending) {
  if (left()) return;
  ending_ = ending;
  left_at = now();
  if (thread_) scheduler().wake(*thread_, dice().spread(1us, 1ms));
}

void Program::run() {
  connector_ = &node.open_interface(rails);
  core_ = &connector_->interface();
  address = connector_->address();
  Time next = now();
  job_.offers.push_back(&offer());
  while (!left()) {
    if (!errands_.empty()) {
      errands_.front()();
      errands_.pop_front();
      rest(now() + 1us);
      continue;
    }
    if (actions_ == 0 || now() < next) {
      rest(actions_ == 0 ? kNever : next);
      continue;
    }
    if (now() < computes_until_) {
      progress();
      scheduler().sleep(computes_until_ - now());
    }
    if (left()) break;
    act();
    --actions_;
    next = now() + dice().spread(200ns, job_.options.pace);
  }
  if (!node.process.dead) leave();
  core_ = nullptr;
  done_ = true;
  node.ask([] {});
}

transport::Device& Program::device() const {
  return node.supervisor(*rails[0]).device();
}

// Now and then the pin is a larger one from the cache, whose other part is unmapped later.
Registration Program::add_region(std::byte* begin, size_t length) {
  const size_t extra = dice().one_in(16) ? 8 : 0;
  Registration added{
      std::make_unique<transport::Pin>(device().pins(), begin, length + extra, true)};
  added.region = &device().regions().add(*added.pin, begin, length, {true, true});
  device().regions().ensure(*added.region);
  const auto end = reinterpret_cast<uintptr_t>(begin) + length;
  if (extra != 0) node.process.holes[end + extra] = end;
  return added;
}

Flow& Program::offer() {
  Flow& flow = (HeapMeter::Pause(), job_.flows.emplace_back(job_, *this));
  node.flows.push_back(&flow);
  flow.offer();
  regions_.push_back(&flow);
  return flow;
}

void Program::open(Flow& flow) {
  node.flows.push_back(&flow);
  flow.open(*this);
  endpoints_.push_back(&flow);
}

// An interface seldom talks to itself.
void Program::connect() {
  Flow* flow = job_.offers.empty() ? nullptr : take_any(job_.offers);
  if (flow && (&flow->target != this || dice().one_in(12))) return open(*flow);
  if (flow) job_.offers.push_back(flow);
  if (job_.offers.size() < 3) job_.offers.push_back(&offer());
}

// A burst that goes round the endpoints, with no poll in between.
void Program::scatter() {
  while (endpoints_.size() < 3 && !job_.offers.empty() && !left() && !dice().one_in(4)) connect();
  for (size_t turn = 0, turns = dice().spread(4, 31); turn < turns && !left(); ++turn) {
    endpoints_[turn % endpoints_.size()]->issue(1);
  }
}

void Program::act() {
  const Options& options = job_.options;
  if (dice().one_in(16)) habit_ = draw_habit();
  if (habit_ == Habit::kComputes && dice().one_in(6)) progress();
  if (dice().one_in(16)) return job_.offers.push_back(&offer());
  if (!regions_.empty() && dice().one_in(options.misuse_odds))
    return take_any(regions_)->withdraw();
  if (endpoints_.empty() || dice().one_in(options.few_qps != 0 ? 3 : 10)) connect();
  if (endpoints_.empty()) return;

  Flow& flow = *dice().among(endpoints_);
  if (flow.failed() || dice().one_in(options.cancel_odds)) {
    std::erase(endpoints_, &flow);
    flow.close();
  } else if (dice().one_in(20)) {
    flow.check_peer();
  } else if (dice().one_in(10)) {
    scatter();
  } else {
    flow.start_burst();
  }
}

// It may return early.
void Program::rest(Time until) {
  const std::pair work(actions_, errands_.size());
  if (habit_ == Habit::kComputes) return scheduler().wait(until);
  if (progress()) return;
  if (habit_ == Habit::kSleeps) {
    const Guard lock(*this);
    if (!core_->arm()) return;
  }
  if (left() || work != std::pair(actions_, errands_.size())) return;
  if (habit_ == Habit::kPolls) return node.process.spin(until);
  Kernel::await_readable(core_->event_fd(), until);
}

bool Program::progress() {
  const Guard lock(*this);
  if (!core_->progress() || node.process.dead) return false;
  const bool news = core_->take_news();
  while (transport::Buffer* frame = core_->take_message()) {
    deliver(*frame);
    core_->buffers().give(*frame);
  }
  while (transport::Sender* sender = core_->take_failing())
    static_cast<Flow*>(sender)->on_failure();
  while (transport::Transfer* transfer = core_->take_finished()) Flow::on_finished(*transfer);
  for (size_t i = std::min(regions_.size(), kLooks); i != 0; --i) {
    regions_[looks_++ % regions_.size()]->ledger.look();
  }
  if (news) waiting_.for_each([](Flow& flow) { flow.on_news(); });
  core_->settle_after_poll();
  return true;
}

void Program::deliver(const transport::Buffer& frame) {
  const bool sound = for_each_record(frame.kind, frame.bytes(), [this](auto, auto message) {
    const uint32_t id = Ledger::id_in(message);
    SIM_REQUIRE(id < job_.flows.size() && &job_.flows[id].target == this,
                "a message arrives that was not sent here");
    job_.flows[id].ledger.deliver(message);
    return true;
  });
  SIM_REQUIRE(sound, "a frame of messages arrives damaged");
}

void Program::leave() {
  SIM_TRACE("%s", ending_ == Ending::kExit ? "calls exit()" : "closes its interface");
  for (Flow* flow : endpoints_) {
    if (!node.process.dead) ending_ == Ending::kExit ? flow->leave_open() : flow->close();
  }
  const std::shared_future<void> lingered = connector_->close();
  while (lingered.wait_for(0s) != std::future_status::ready) {
    if (node.process.dead) return;
    node.process.spin(kNever);
  }
  SIM_TRACE("has lingered");
  said_goodbye = !node.process.dead;
  ending_ == Ending::kExit ? node.kill() : connector_->disown();
}

}  // namespace sim
