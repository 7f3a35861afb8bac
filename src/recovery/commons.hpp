#pragma once

#include "recovery/outage.hpp"

namespace rebound::recovery {

// What a process's interfaces on one device share.
using Commons = Outage;

}  // namespace rebound::recovery
