#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "recovery/rail.hpp"

namespace rebound::recovery {

// Somebody waits until the last copy of this is dropped.
using FenceWaiter = std::shared_ptr<void>;

// One QP of a channel, from its making until its fence.
struct Lease {
  Rail& rail;
  Links::LinkPtr link;
  std::optional<uint64_t> destroyed;  // Its place among the rail's destroys, once the QP is gone.
  Time fence_began = kNever;
  std::vector<FenceWaiter> waiters;
};

// The number of a QP that has gone, and that the far end of its link may still send to.
struct OldQp {
  Rail* rail;
  uint32_t number;
  uint64_t link;
};

}  // namespace rebound::recovery
