// Packets that vanish between NICs that work.
#pragma once

#include "nic/request.hpp"

namespace hns_emu {

/// Whether the wire's fault takes this datagram.
bool drops(const Qp& qp, const Request& datagram);

/// If the wire's fault keeps a connected QP from getting answers, lands as much of its new work as
/// still gets through, and returns true. A retransmission of that work will be a duplicate.
bool send_unanswered(Access& sender);

}  // namespace hns_emu
