#pragma once

#include <string>

#include "model/scheduler.hpp"

namespace sim {

// One whole run: a phase of faults, then calm, in which everything must finish. Returns the first
// violation, or nothing. A tracer does not change the run.
std::string simulate(uint64_t seed, Scheduler::Tracer tracer);

}  // namespace sim
