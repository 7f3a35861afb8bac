#pragma once

#include <cstdint>
#include <string>

// Runs that are large, and not varied. Each prints its figures, and returns the first violation.
namespace sim {

// One interface connects to `peers` others, recovers them all from a reset, and closes. Its work
// and memory must be in proportion to those with a tenth of the peers.
std::string simulate_hub(uint32_t peers);

// A host with 128 ranks resets, each of which has a channel to each of `peers` other hosts.
std::string simulate_full_host(uint32_t peers);

}  // namespace sim
