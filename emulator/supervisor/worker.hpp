#pragma once

#include <functional>
#include <thread>

#include "nic/pool.hpp"

namespace hns_emu {

/// Starts a thread that calls `attend` on each slot added to `list`, and again at the time that
/// the call returns, until that is kNever. It sleeps in between.
std::jthread start_worker(Worklist& list, std::function<Time(uint32_t slot)> attend);

}  // namespace hns_emu
