#include "nic/receive_queue.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <utility>

#include "nic/dma.hpp"
#include "nic/events.hpp"
#include "nic/fabric.hpp"

namespace hns_emu {
namespace {

/// The length that follows the last SGE on HIP08. HIP09 has empty ones instead.
constexpr uint32_t kEndOfList = 1U << 31;

Srq* srq_of(const Qp& qp) {
  return qp.srq != kNone ? &fabric().srqs[qp.srq] : nullptr;
}

ReceiveQueue& queue_of(Qp& qp) {
  Srq* srq = srq_of(qp);
  return srq != nullptr ? srq->queue : qp.queue;
}

uint16_t posted(const ReceiveQueue& queue) {
  return queue.head - queue.next;
}

/// Fills the cache with requests from `next` on.
bool fetch(const Object& owner, ReceiveQueue& queue) {
  const ReceiveQueue::Ring& ring = queue.ring;
  if (posted(queue) == 0) return false;
  const uint32_t start = queue.next % ring.depth;
  const uint32_t count = std::min<uint32_t>(
      {posted(queue), ring.depth - start, ReceiveQueue::kCachedSges / ring.sges, kMaxSges});

  uint32_t slots[kMaxSges];
  if (ring.order == 0) {
    std::iota(slots, slots + count, start);
  } else if (!read_ring(owner, ring.order + start * sizeof *slots, slots, count * sizeof *slots)) {
    return false;
  }
  const size_t stride = ring.sges * sizeof(Sge);
  Buffer requests(owner.owner.pid);
  for (uint32_t i = 0; i < count; ++i) {
    queue.cached_slots[i] = static_cast<uint16_t>(slots[i]);
    requests.append(ring.address + slots[i] % ring.depth * stride, stride);
  }
  if (!copy(requests, Buffer(queue.cache, requests.size()))) return false;
  queue.cache_begin = queue.next;
  queue.cache_end = static_cast<uint16_t>(queue.next + count);
  return true;
}

void check_limit(Srq& srq) {
  if (srq.limit != 0 && posted(srq.queue) < srq.limit) {
    srq.limit = 0;
    raise_async_event(srq, IBV_EVENT_SRQ_LIMIT_REACHED);
  }
}

}  // namespace

void rewind(ReceiveQueue& queue) {
  queue.head = queue.next = queue.cache_begin = queue.cache_end = 0;
}

void detach_ring(const Object& owner, ReceiveQueue& queue) {
  const std::lock_guard lock(queue.lock);
  fetch(owner, queue);
  queue.head = queue.cache_end;
}

uint32_t receives_available(Qp& qp) {
  ReceiveQueue& queue = queue_of(qp);
  const std::lock_guard lock(queue.lock);
  return posted(queue) + (qp.receive.taken ? 1 : 0);
}

bool take_receive(Qp& qp) {
  if (qp.receive.taken) return true;
  ReceiveQueue& queue = queue_of(qp);
  const std::lock_guard lock(queue.lock);
  if (queue.next == queue.cache_end && !fetch(qp, queue)) return false;

  const uint16_t cached = queue.next++ - queue.cache_begin;
  qp.receive.taken = true;
  qp.receive.index = queue.cached_slots[cached];
  const Sge* first = queue.cache + size_t{cached} * queue.ring.sges;
  const Sge* last = std::find_if(first, first + queue.ring.sges,
                                 [](const Sge& sge) { return sge.length == kEndOfList; });
  qp.receive.sge_count = static_cast<uint32_t>(last - first);
  std::copy(first, last, qp.receive.sges);
  if (Srq* srq = srq_of(qp)) check_limit(*srq);
  return true;
}

uint32_t receive_domain(const Qp& qp) {
  const Srq* srq = srq_of(qp);
  return srq != nullptr ? srq->domain : qp.domain;
}

void complete_receive(Qp& qp, Completion completion) {
  completion.is_receive = true;
  completion.index = qp.receive.index;
  qp.receive.taken = false;
  complete(qp, completion);
}

void flush_receives(Qp& qp) {
  const bool shared = srq_of(qp) != nullptr;
  while (shared ? qp.receive.taken : take_receive(qp)) {
    complete_receive(qp, {.status = Status::kFlushed});
  }
  if (shared && !std::exchange(qp.reported_last_receive, true)) {
    raise_async_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

}  // namespace hns_emu
