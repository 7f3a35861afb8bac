// The parts of faults that run on a program's own thread.
#pragma once

#include "nic/fabric.hpp"

namespace hns_emu {

/// Returns the error, if any, that a busy device gives a command. May block.
int meet_congestion(const File& file);

/// Counts a step of setting a device up, or a doorbell. May block until a reset has begun.
void take_step(const Object& object, Ambush::State step);

}  // namespace hns_emu
