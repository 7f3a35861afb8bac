// The sending half of the transport. It runs on the thread that rings the doorbell, and in the
// supervisor when a request has to be sent again.
#pragma once

#include "nic/request.hpp"

namespace hns_emu {

/// Sends requests until the queue is empty or one has to wait. `sender` holds the QP's send side.
void transmit(Access& sender);

/// Ends the oldest request as a success. Needs the sender lock.
void acknowledge(Qp& qp, const Request& request);

/// Ends all posted work with flush errors. Needs both locks. A device in reset flushes nothing.
void flush(Qp& qp);

/// Does the retry or flush that a QP is waiting for. Returns when to call again.
Time attend(Qp& qp);

}  // namespace hns_emu
