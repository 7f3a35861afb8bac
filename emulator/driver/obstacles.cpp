#include "driver/obstacles.hpp"

#include <cerrno>

#include "driver/run.hpp"

namespace hns_emu {

int meet_congestion(const File& file) {
  Congestion& congestion = fabric().congestion;
  const uint32_t device = file.owner.device + 1;
  if (congestion.device.get() != device || stage_of(file) > Stage::kUp) return 0;

  // Some calls get through, so that the later ones of a set-up are reached too.
  constexpr int kBlocks = -1;
  constexpr int kOutcomes[] = {EBUSY, ENOMEM, ETIMEDOUT, EIO, kBlocks, 0, 0, 0, 0, 0};
  const uint32_t call = congestion.calls++;
  const int outcome = kOutcomes[scramble(congestion.seed + call) % (call == 0 ? 5 : 10)];
  if (outcome == 0) return 0;
  ++(outcome == kBlocks ? congestion.blocked : congestion.failed);
  fabric().orders.stir.ring();
  if (outcome != kBlocks) return outcome;
  wait_while(congestion.device, device);
  return 0;
}

void take_step(const Object& object, Ambush::State step) {
  const Stage stage = stage_of(object);
  if (stage != Stage::kLinkDown && stage != Stage::kUp) return;
  if (step == Ambush::kAtCommand) ++device_of(object).set_up_steps;

  Ambush& ambush = fabric().ambush;
  if (ambush.state.get() != Ambush::kArmed || ambush.device != object.owner.device ||
      ambush.epoch != object.owner.epoch) {
    return;
  }
  std::atomic<int>& left =
      step == Ambush::kAtCommand ? ambush.commands_left : ambush.doorbells_left;
  if (--left != 0 || !ambush.state.replace(Ambush::kArmed, step)) return;
  fabric().orders.stir.ring();
  wait_while(ambush.state, step);
}

}  // namespace hns_emu
