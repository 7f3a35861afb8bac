// Noticing doorbells.
//
// A doorbell is a store, which nothing can wait for. So each verb that rings one is wrapped: the
// provider does its work first, and the NIC then reads what the provider left in memory.
#include "driver/doorbells.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <algorithm>

#include "driver/conduct.hpp"
#include "driver/files.hpp"
#include "driver/obstacles.hpp"
#include "driver/replace.hpp"
#include "driver/software_flush.hpp"
#include "nic/fabric.hpp"
#include "nic/requester.hpp"

namespace hns_emu {
namespace {

/// The provider's functions. They are the same for every context.
std::atomic<decltype(ibv_context_ops::post_send)> provider_post_send;
std::atomic<decltype(ibv_context_ops::post_recv)> provider_post_recv;
std::atomic<decltype(ibv_context_ops::post_srq_recv)> provider_post_srq_recv;
std::atomic<decltype(ibv_context_ops::req_notify_cq)> provider_notify;
std::atomic<decltype(ibv_context_ops::poll_cq)> provider_poll;
std::atomic<decltype(verbs_context::create_cq_ex)> provider_create_cq_ex;
std::atomic<decltype(ibv_cq_ex::start_poll)> provider_start_poll;
std::atomic<decltype(ibv_qp_ex::wr_complete)> provider_wr_complete;

template <class Function>
void wrap(Function& entry, std::atomic<Function>& original, Function wrapper) {
  if (entry == wrapper) return;
  original = entry;
  entry = wrapper;
}

/// libibverbs may have been loaded privately, where RTLD_NEXT does not look. It stays loaded.
template <class Function>
Function* in_libibverbs(const char* name) {
  static std::atomic<void*> found;  // No two of the functions have the same type.
  if (found == nullptr) found = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
  return reinterpret_cast<Function*>(found.load());
}

/// The object behind a verbs handle, or null if it is not this process's.
template <class T, class Handle>
T* object_of(const Handle& handle) {
  return uverbs_file(handle.context->cmd_fd) != nullptr ? &pool_of<T>()[handle.handle] : nullptr;
}

/// Whether the NIC gets the doorbell that has just been rung.
bool is_heard(const Object& object) {
  if (stage_of(object) < Stage::kDown) return true;
  watch_late_doorbell(object);
  return !is_revoked(object) && !model().provider_flushes;
}

/// The object that hears a doorbell on this handle, or null.
template <class T, class Handle>
T* listener(const Handle& handle) {
  T* object = object_of<T>(handle);
  return object != nullptr && is_heard(*object) ? object : nullptr;
}

template <class T, class Handle, class Request>
void track(const Handle& handle, const Request* first, int result, Request* const* bad) {
  if (!model().provider_flushes) return;
  if (const T* object = object_of<T>(handle))
    track_posts(*object, first, result == 0 ? nullptr : *bad);
}

/// Moves `head` up to a record doorbell, and returns by how much. Threads may race here.
uint16_t follow(std::atomic<uint16_t>& head, uint64_t record) {
  for (uint16_t old = head;;) {
    const auto rung =
        static_cast<uint16_t>(std::atomic_ref(*reinterpret_cast<uint32_t*>(record)).load());
    if (head.compare_exchange_weak(old, rung)) return rung - old;
  }
}

void ring_send(const ibv_qp& handle) {
  Qp* qp = object_of<Qp>(handle);
  if (qp == nullptr) return;
  if (fabric().ambush.state.get() == Ambush::kArmed) take_step(*qp, Ambush::kAtDoorbell);
  if (stage_of(*qp) >= Stage::kDown) {
    const uint16_t lost = follow(qp->lost_head, qp->send_record);
    if (stage_of(*qp) != Stage::kGone) device_of(*qp).lost_posts += lost;
    if (is_heard(*qp)) follow(qp->send_head, qp->send_record);
    return;
  }
  if (!fabric().has_traffic && !fabric().has_traffic.exchange(true)) fabric().orders.bell.ring();
  const uint16_t posted = follow(qp->send_head, qp->send_record);
  qp->lost_head.store(qp->send_head, std::memory_order_relaxed);
  Access sender(*qp, qp->sender);
  qp->counts.note_doorbell(posted);
  transmit(sender);
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
  const int result = provider_post_send.load()(qp, first, bad);
  track<Qp>(*qp, first, result, bad);
  ring_send(*qp);
  return result;
}

int wr_complete(ibv_qp_ex* qp) {
  const int result = provider_wr_complete.load()(qp);
  ring_send(qp->qp_base);
  return result;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* first, ibv_recv_wr** bad) {
  const int result = provider_post_recv.load()(handle, first, bad);
  track<Qp>(*handle, first, result, bad);
  Qp* qp = listener<Qp>(*handle);
  if (qp != nullptr && qp->receive_record != 0) {
    qp->queue.counts.note_doorbell(follow(qp->queue.head, qp->receive_record));
  }
  return result;
}

/// An SRQ has no record doorbell, and any other queue may overwrite its word in the doorbell page.
/// Counting the requests gives the same head.
int post_srq_recv(ibv_srq* handle, ibv_recv_wr* first, ibv_recv_wr** bad) {
  const int result = provider_post_srq_recv.load()(handle, first, bad);
  track<Srq>(*handle, first, result, bad);
  const ibv_recv_wr* end = result == 0 ? nullptr : *bad;
  uint16_t posted = 0;
  for (const ibv_recv_wr* request = first; request != end; request = request->next) ++posted;
  if (Srq* srq = listener<Srq>(*handle)) {
    srq->queue.head += posted;
    srq->queue.counts.note_doorbell(posted);
  }
  return result;
}

int notify(ibv_cq* handle, int solicited_only) {
  constexpr size_t kDoorbellAt = 0x230;
  constexpr uint64_t kArmCommand = 4;
  for (;;) {
    const int result = provider_notify.load()(handle, solicited_only);
    Cq* cq = listener<Cq>(*handle);
    if (cq == nullptr || result != 0) return result;

    const uint64_t page = uverbs_file(handle->context->cmd_fd)->doorbell_page;
    const uint64_t word = std::atomic_ref(*reinterpret_cast<uint64_t*>(page + kDoorbellAt));
    // If another thread has rung since, ring again.
    if ((word & 0xfffffff) != (kArmCommand << 24 | handle->handle)) continue;
    arm(*cq, (word >> 56 & 1) != 0 ? Arming::kSolicited : Arming::kAny, word >> 32 & 0xffffff);
    return 0;
  }
}

int poll_cq(ibv_cq* handle, int most, ibv_wc* completions) {
  const Cq* cq = object_of<Cq>(*handle);
  if (cq != nullptr && page_has_changed(*cq)) {
    return make_up_completions(*cq, most, completions);
  }
  const int count = provider_poll.load()(handle, most, completions);
  for (int i = 0; cq != nullptr && i < count; ++i) track_completion(*cq, completions[i]);
  return count;
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  const Cq* cq = object_of<Cq>(*handle);
  if (cq != nullptr && page_has_changed(*cq)) return refuse_extended_poll();
  return provider_start_poll.load()(handle, attributes);
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  ibv_cq_ex* cq = provider_create_cq_ex.load()(context, attributes);
  if (cq != nullptr) wrap(cq->start_poll, provider_start_poll, start_poll);
  return cq;
}

}  // namespace

void read_record_doorbells(Qp& qp) {
  if (stage_of(qp) >= Stage::kDown) return;
  follow(qp.send_head, qp.send_record);
  if (qp.receive_record != 0) follow(qp.queue.head, qp.receive_record);
}

REPLACE(ibv_context*, ibv_open_device, (ibv_device * device)) {
  ibv_context* context = in_libibverbs<decltype(ibv_open_device)>("ibv_open_device")(device);
  if (context == nullptr || uverbs_file(context->cmd_fd) == nullptr) return context;
  wrap(context->ops.post_send, provider_post_send, post_send);
  wrap(context->ops.post_recv, provider_post_recv, post_recv);
  wrap(context->ops.post_srq_recv, provider_post_srq_recv, post_srq_recv);
  wrap(context->ops.req_notify_cq, provider_notify, notify);
  if (model().provider_flushes) {
    wrap(context->ops.poll_cq, provider_poll, poll_cq);
    wrap(verbs_get_ctx(context)->create_cq_ex, provider_create_cq_ex, create_cq_ex);
  }
  return context;
}

REPLACE(ibv_qp_ex*, ibv_qp_to_qp_ex, (ibv_qp * qp)) {
  ibv_qp_ex* extended = in_libibverbs<decltype(ibv_qp_to_qp_ex)>("ibv_qp_to_qp_ex")(qp);
  if (extended != nullptr && uverbs_file(qp->context->cmd_fd) != nullptr) {
    wrap(extended->wr_complete, provider_wr_complete, wr_complete);
  }
  return extended;
}

/// The loopback interface has no neighbours to ask, and the fabric delivers by GID alone.
REPLACE(int, ibv_resolve_eth_l2_from_gid,
        (ibv_context * context, ibv_ah_attr* attributes, uint8_t* mac, uint16_t* vlan)) {
  if (uverbs_file(context->cmd_fd) == nullptr) {
    return in_libibverbs<decltype(ibv_resolve_eth_l2_from_gid)>("ibv_resolve_eth_l2_from_gid")(
        context, attributes, mac, vlan);
  }
  std::fill_n(mac, ETHERNET_LL_SIZE, 0);
  if (vlan != nullptr) *vlan = UINT16_MAX;
  return 0;
}

}  // namespace hns_emu
