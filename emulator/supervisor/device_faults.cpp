// Faults of a whole device: resets in their varieties, and a driver that is busy.
#include <algorithm>

#include "nic/fabric.hpp"
#include "supervisor/kinds.hpp"
#include "supervisor/reset.hpp"

namespace hns_emu {
namespace {

using namespace std::chrono_literals;

/// How long a fault waits for a program to start on its recovery.
Time patience(const Fault& fault) {
  return now() + std::max<Time>(fault.length, 500ms);
}

void begin(Fault& fault, Reset& reset) {
  reset.fail_unnoticed();
  fault.announce();
  reset.catch_work();
  reset.go_down();
}

void finish(Reset& reset) {
  reset.come_back();
  sleep_until(reset.end());
  reset.bring_up();
}

void run(Fault& fault, Reset reset) {
  begin(fault, reset);
  reset.remove();
  finish(reset);
}

struct Steps {
  int commands;
  int doorbells;
};

/// The set-up of the life that is ending shows how long the next will be.
Steps draw_steps(Fault& fault) {
  constexpr uint32_t kMostCommands = 256;
  constexpr int kMostDoorbells = 32;
  const uint32_t known = std::clamp(fault.device().set_up_steps.load(), 2U, kMostCommands);
  const auto command = static_cast<int>(fault.random.below(known));
  const auto doorbell =
      static_cast<int>(fault.random.below(fault.random.one_in(2) ? 4 : kMostDoorbells));
  // If this rebuild is shorter, the replay is struck instead.
  return fault.random.one_in(3) ? Steps{0, doorbell + 1} : Steps{command + 1, kMostDoorbells};
}

}  // namespace

void inject_reset(Fault& fault) {
  run(fault, Reset(fault));
}

void inject_reset_all(Fault& fault) {
  std::vector<uint32_t> devices = working_devices();
  fault.note("devices", devices.size());
  run(fault, Reset(fault, std::move(devices)));
}

void inject_reset_again(Fault& fault) {
  const Steps steps = draw_steps(fault);
  Reset first(fault);
  begin(fault, first);
  first.remove();

  Ambush& ambush = fabric().ambush;
  ambush.device = fault.target;
  ambush.epoch = fault.device().epoch() + 1;
  ambush.commands_left = steps.commands;
  ambush.doorbells_left = steps.doorbells;
  ambush.state.set(Ambush::kArmed);
  const auto sprung = [&] { return ambush.state.get() != Ambush::kArmed; };
  first.come_back();
  if (!wait_until(first.end(), sprung)) first.bring_up();
  wait_until(patience(fault), sprung);
  ambush.state.replace(Ambush::kArmed, Ambush::kOff);

  const uint32_t step = ambush.state.get();
  const bool at_command = step == Ambush::kAtCommand;
  fault.note("struck_at", step == Ambush::kOff ? "nothing" : at_command ? "command" : "doorbell");
  fault.note("step", step == Ambush::kOff ? 0 : at_command ? steps.commands : steps.doorbells);

  Reset second(fault);
  second.fail_unnoticed();
  if (!at_command) {
    ambush.state.set(Ambush::kOff);
    if (fault.device().stage() == Stage::kFailing) second.catch_work();
  }
  second.go_down();
  ambush.state.set(Ambush::kOff);
  second.remove();
  finish(second);
}

void inject_rename(Fault& fault) {
  DeviceFiles& files = fault.devices[fault.target];
  const GidLayout layout = fault.device().gids;
  Reset reset(fault);
  begin(fault, reset);
  reset.remove();
  files.rename();
  files.set_gids(layout.removed());
  fault.note("returned_as", files.name());
  reset.come_back();

  const bool port_first = fault.random.one_in(2);
  for (const bool port : {port_first, !port_first}) {
    sleep_until(port == port_first ? reset.end() : now() + fault.share(20, 50));
    port ? reset.bring_up() : files.set_gids(layout.moved());
  }
}

void inject_verbs_busy(Fault& fault) {
  Congestion& congestion = fabric().congestion;
  congestion.seed = fault.random.bits();
  congestion.calls = congestion.blocked = congestion.failed = 0;
  congestion.device.set(fault.target + 1);

  // A program that is running needs a reason to make such calls.
  fault.note("with", fault.is_second ? "reset" : "qp-fatal");
  fault.is_second ? inject_reset(fault) : inject_qp_fatal(fault);
  wait_until(patience(fault), [&] { return congestion.calls > 0; });
  sleep_until(now() + fault.length);
  congestion.device.set(0);
  fault.note("calls_blocked", congestion.blocked);
  fault.note("calls_failed", congestion.failed);
}

void inject_gone(Fault& fault) {
  Reset reset(fault);
  begin(fault, reset);
  reset.remove();
  sleep_until(reset.end());
}

void inject_stuck(Fault& fault) {
  Reset reset(fault);
  begin(fault, reset);
  reset.hang();
}

}  // namespace hns_emu
