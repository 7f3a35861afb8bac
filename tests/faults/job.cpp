#include "job.hpp"

#include <algorithm>
#include <thread>

#include "emulator/probe.hpp"

namespace fault_test {
namespace {

std::optional<Child> rig_fault;
Fd rig_hold;  // A fault that is held ends when this is closed.

}  // namespace

std::vector<Devices>& devices() {
  static std::vector<Devices> given;
  return given;
}

const Devices& devices_of(int rank) {
  return devices()[rank % devices().size()];
}

const std::string& device_of(int rank) {
  return devices_of(rank).home;
}

const std::string& spare_of(int rank) {
  require(!devices_of(rank).spare.empty(), "this row needs a spare device");
  return devices_of(rank).spare;
}

void strike(const std::string& kind, const std::string& device, uint32_t down_ms) {
  if (hns_emu::present()) return hns_emu::strike(kind, device, down_ms);
  await_calm();
  std::array<Fd, 2> ends = socket_pair();
  rig_hold = std::move(ends[0]);
  rig_fault.emplace([&] {
    const std::string length = down_ms == kHeld ? "held" : std::to_string(down_ms);
    dup2(ends[1].get(), STDIN_FILENO);
    execlp("rxe-fault", "rxe-fault", kind.c_str(), device.c_str(), length.c_str(), nullptr);
  });
}

void await_calm() {
  hns_emu::await_calm();
  const int status = rig_fault ? rig_fault->wait() : 0;
  rig_fault.reset();
  require(status == 0, "rxe-fault failed; rows run under hns-emu or in the rig");
}

void hold_in_reset(const std::string& device) {
  strike("reset", device, hns_emu::present() ? kHeld : 2000);
}

void release() {
  hns_emu::hurry();
  rig_hold = Fd();
  await_calm();
}

Job::Job(int size) : shared_(map_shared(sizeof(Lanes))) {
  new (shared_.get()) Lanes;
  for (int rank = 0; rank < size; ++rank) {
    processes_.emplace_back(rank, size, lanes(), devices_of(rank));
  }
}

std::vector<int> Job::ranks() const {
  std::vector<int> left;
  for (size_t rank = 0; rank < processes_.size(); ++rank) {
    if (processes_[rank].present()) left.push_back(static_cast<int>(rank));
  }
  return left;
}

void Job::open(bool handles_errors) {
  ask_all([=](Rank& rank) { rank.open(handles_errors); });
}

void Job::connect() {
  ask_all([](Rank& rank) { rank.connect(); });
}

void Job::flow() {
  ask_all([](Rank& rank) { rank.flowing = true; });
  await_traffic();
}

void Job::start() {
  open();
  connect();
  flow();
}

void Job::await(const std::string& what, const std::function<bool()>& done) {
  for (const auto deadline = Clock::now() + 2min; !done(); std::this_thread::sleep_for(2ms)) {
    for (const int rank : ranks()) require(!processes_[rank].has_ended(), "a rank has ended");
    require(Clock::now() < deadline, "it hangs, waiting for " + what);
  }
}

void Job::await_traffic() {
  for (const int from : ranks()) {
    for (const int to : ranks()) {
      if (from != to) await_traffic(from, to);
    }
  }
}

void Job::await_traffic(int from, int to) {
  const Lane& lane = lanes()[from][to];
  await("traffic from rank " + std::to_string(from) + " to rank " + std::to_string(to),
        [&, accepted = lane.accepted.load(), completed = lane.completed.load()] {
          return lane.received > accepted + 1 && lane.completed > completed;
        });
}

void Job::drive_away(int rank, const std::string& kind, uint32_t down_ms) {
  const int moved = status(rank).moved;
  strike(kind, device_of(rank), down_ms);
  await("the move to " + spare_of(rank), [&] { return status(rank).moved > moved; });
}

void Job::await_return(int rank) {
  await("the move back", [&] {
    const Status now = status(rank);
    return now.returned == now.moved;
  });
  await_traffic();
}

Status Job::status(int rank) {
  return processes_[rank].ask([](Rank& self) {
    // In this order, so that they are equal only if it was running at some moment.
    const int resumed = outages().resumed;
    return Status{outages().paused,   resumed,
                  outages().moved,    outages().returned,
                  outages().replayed, self.node().failures.size(),
                  verb_counts()};
  });
}

Status Job::total() {
  Status sum{};
  for (const int rank : ranks()) {
    const Status one = status(rank);
    sum.resumed = std::max(sum.resumed, one.resumed);
    sum.moved += one.moved;
    sum.replayed += one.replayed;
  }
  return sum;
}

void Job::survive(const std::string& kind, uint32_t down_ms, int count) {
  const Status before = total();
  const bool moves = !devices_of(0).spare.empty() && kind != "reset-all" && kind != "cq-error";
  for (int round = 0; round < 20 * count; ++round) {
    strike(kind, device_of(round), down_ms);
    await_calm();
    await_traffic();
    const Status now = total();
    if (moves && now.moved == before.moved) {
      down_ms = std::min(2 * down_ms, 2000U);  // On a busy machine, it was over before the move.
    } else if (now.resumed >= before.resumed + count && now.replayed > before.replayed) {
      return;
    }
  }
  require(false, kind + " hardly ever interrupts the traffic");
}

void Job::settle() {
  ask_all([](Rank& rank) { rank.finish(); });
}

void Job::end() {
  await_calm();
  settle();
  for (const int rank : ranks()) require(status(rank).failures == 0, "an endpoint has failed");
  for (const int rank : ranks()) processes_[rank].close();
}

void Job::foresee_failure() {
  ask_all([last = ranks().back()](Rank& rank) {
    for (auto& [far, mix] : rank.mixes) {
      if (far == last || rank.index == last) mix.tolerate_failure();
    }
  });
}

ucs_status_t Job::await_failure(int rank, int far) {
  await("an endpoint to fail", [&] { return status(rank).failures > 0; });
  return processes_[rank].ask([=](Rank& self) {
    Mix& mix = self.mixes.at(far);
    auto& failures = self.node().failures;
    const auto its = [&](const auto& failure) { return failure.first == mix.endpoint(); };
    sleep_until({&self.node()}, [&] { return std::ranges::any_of(failures, its) && mix.idle(); });
    const ucs_status_t status = std::ranges::find_if(failures, its)->second;
    require(
        try_send(mix.endpoint(), {}) == status && flush({&self.node()}, mix.endpoint()) == status,
        "a failed endpoint does not give its error");
    for (int steps = 0; steps < 10; ++steps) mix.step();  // In case none was outstanding.
    require(mix.failure() == status, "operations did not fail as their endpoint did");
    mix.verify();
    require(std::erase_if(failures, its) == 1, "the error handler was called again");
    self.mixes.erase(far);
    return status;
  });
}

}  // namespace fault_test
