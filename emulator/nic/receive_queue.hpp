// Taking requests off receive queues, a QP's own or shared.
#pragma once

#include <cstdint>

#include "nic/completion.hpp"

namespace hns_emu {

/// Forgets every request.
void rewind(ReceiveQueue& queue);

/// The ring is about to be freed behind the NIC's back. Keeps only the requests that fit the cache.
void detach_ring(const Object& owner, ReceiveQueue& queue);

// The rest need the QP's receiver lock.

/// How many messages the QP could take now.
uint32_t receives_available(Qp& qp);

/// Makes `qp.receive` a request to fill, unless it is one already. Fails if none is posted.
bool take_receive(Qp& qp);

/// The domain in which the keys of `qp.receive` must be.
uint32_t receive_domain(const Qp& qp);

/// Reports the end of `qp.receive`.
void complete_receive(Qp& qp, Completion completion);

/// Ends every receive request that the QP holds with a flush error.
void flush_receives(Qp& qp);

}  // namespace hns_emu
