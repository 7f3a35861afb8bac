#pragma once

#include <vector>

#include "transport/port.hpp"

namespace rebound::ucx {

struct Inventory {
  // What UCX is told of: the devices that have a usable port, less the ports that are on standby.
  std::vector<transport::DeviceInfo> listed;
  // Where traffic may move: to those, and to the ports that the user allows.
  std::vector<transport::DeviceInfo> standby;
  std::vector<transport::DeviceInfo> allowed;
};

// The first call waits out a reset, as UCX never asks again, and throws if there is nothing to
// list; later calls give the same answer.
const Inventory& discover();

}  // namespace rebound::ucx
