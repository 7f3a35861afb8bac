// Every kind of fault. Each returns when it is over, with its report in `fault`.
#pragma once

#include "supervisor/fault.hpp"

namespace hns_emu {

// device_faults.cpp
void inject_reset(Fault& fault);
void inject_reset_all(Fault& fault);
void inject_reset_again(Fault& fault);
void inject_rename(Fault& fault);
void inject_verbs_busy(Fault& fault);
void inject_gone(Fault& fault);
void inject_stuck(Fault& fault);

// link_faults.cpp
void inject_port_flap(Fault& fault);
void inject_blackhole(Fault& fault);
void inject_gid_change(Fault& fault);
void inject_qp_fatal(Fault& fault);
void inject_cq_error(Fault& fault);

}  // namespace hns_emu
