#pragma once

#include "supervisor/fault.hpp"

namespace hns_emu {

/// Takes a device through every stage of a reset, and back up.
FaultReport inject_reset(Fault& fault);

}  // namespace hns_emu
