// What peers cost a process while nothing is sent to them.
#pragma once

#include "crowd.hpp"

namespace scale_test {

// Bytes of `footprint` for each.
struct PeerCosts {
  double unused_endpoint;
  double idle_peer;  // With its endpoint, and without the provider's QP.
  double qp;
};

// The far group is in other processes. Few talk at a time: buffers belong to the traffic, not to
// the peer. Throws if an endpoint that has not been used makes a QP or a call.
PeerCosts measure_peer_costs(const Group& near, const Group& far);

}  // namespace scale_test
