#pragma once

#include <cstdint>

namespace rebound::transport {

// Unguessable and never zero. Fetched from the kernel in batches.
uint64_t random_number();

}  // namespace rebound::transport
