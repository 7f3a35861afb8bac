#pragma once

#include "nic/objects.hpp"

namespace hns_emu {

/// Catches up with everything posted to a QP of this process, without sending it.
void read_record_doorbells(Qp& qp);

}  // namespace hns_emu
