#pragma once

#include <string>
#include <vector>

#include "transport/port.hpp"

namespace rebound::ucx {

// The devices that have a usable port. The first call waits out a reset, as UCX never asks again,
// and throws if there is none; later calls give the same answer.
const std::vector<transport::DeviceInfo>& discover();

// The address on which a port's interfaces take handshakes. Throws if it has none.
protocol::Ip control_host(const transport::Port& port, const std::string& control_iface);

}  // namespace rebound::ucx
