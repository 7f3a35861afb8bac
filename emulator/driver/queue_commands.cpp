// Commands for completion channels, completion queues and shared receive queues.
#include <rdma/hns-abi.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <bit>

#include "driver/command.hpp"
#include "driver/files.hpp"
#include "driver/run.hpp"
#include "driver/software_flush.hpp"
#include "driver/usage.hpp"
#include "nic/events.hpp"
#include "nic/receive_queue.hpp"

namespace hns_emu {
namespace {

/// Puts the CQ's blocks of the fabric in place of the provider's empty buffer, so that any process
/// can write a CQE with plain stores. A plain system call, since UCX hooks mmap.
bool share_ring(const Cq& cq, uint64_t buffer) {
  const UniqueFd memory = open_fabric();
  return memory && syscall(SYS_mmap, buffer, size_t{cq.depth} * model().chip.cqe_size,
                           PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                           memory.get(), cq.first_block * Fabric::kBlockSize) != -1;
}

}  // namespace

int create_channel(const Command& command) {
  const EventFile* channel = open_event_file(command.file, true);
  if (channel == nullptr) return errno;
  command.write(ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(channel->fd)});
  return 0;
}

int create_cq(const Command& command) {
  const auto& request = command.read<ib_uverbs_create_cq>();
  const auto rings = command.read<hns_roce_ib_create_cq>(sizeof request);
  const EventFile* channel = event_file(request.comp_channel);
  if (request.comp_channel >= 0 && (channel == nullptr || !channel->is_channel)) return EBADF;
  if (!std::has_single_bit(request.cqe) || request.cqe > kMaxCqDepth || request.comp_vector != 0) {
    return EINVAL;
  }

  Charge charge(command.file,
                {pages_in(rings.buf_addr, request.cqe * model().chip.cqe_size), {rings.db_addr}});
  if (charge.error() != 0) return charge.error();
  Cq* cq = create<Cq>(command.file.owner, kNone, [&](Cq& fresh) {
    fresh.user_handle = request.user_handle;
    fresh.depth = request.cqe;
    fresh.record = rings.db_addr;
    fresh.channel = channel != nullptr ? ref_to(*channel) : Ref{};
    fresh.channel_events_read = fresh.produced = fresh.consumed = 0;
    fresh.arming = Arming::kOff;
    fresh.failed = false;
    fresh.first_block = fabric().free_blocks.take(ring_blocks(fresh));
    return fresh.first_block != kNone;
  });
  if (cq == nullptr) return errno;
  if (!share_ring(*cq, rings.buf_addr)) {
    const int error = errno;
    destroy(*cq);
    return error;
  }
  charge.hand_to(*cq);
  // The provider uses the size that it gets back as a mask.
  command.write_both(ib_uverbs_create_cq_resp{slot_of(*cq), cq->depth - 1},
                     hns_roce_ib_create_cq_resp{slot_of(*cq), HNS_ROCE_CQ_FLAG_RECORD_DB});
  return 0;
}

int destroy_cq(const Command& command) {
  Cq* cq = command.find<Cq>(command.read<ib_uverbs_destroy_cq>().cq_handle);
  if (cq == nullptr) return EINVAL;
  if (cq->users != 0) return EBUSY;
  command.write(ib_uverbs_destroy_cq_resp{withdraw_events(cq->channel, cq->channel_events_read),
                                          withdraw_async_events(*cq)});
  return destroy_unused(command.file, *cq);
}

int create_srq(const Command& command) {
  if (!model().has_srq) return EOPNOTSUPP;
  const auto& request = command.read<ib_uverbs_create_srq>();
  const auto rings = command.read<hns_roce_ib_create_srq>(sizeof request);
  if (command.find<Domain>(request.pd_handle) == nullptr || request.max_wr > kMaxQueueDepth ||
      request.max_sge > kMaxSges) {
    return EINVAL;
  }
  const ReceiveQueue::Ring ring{rings.buf_addr, rings.que_addr, std::bit_ceil(request.max_wr),
                                std::bit_ceil(request.max_sge)};
  Charge charge(command.file, {pages_in(ring.address, ring.depth * ring.sges * sizeof(Sge)) +
                               pages_in(ring.order, ring.depth * sizeof(uint32_t))});
  if (charge.error() != 0) return charge.error();
  Srq* srq = create<Srq>(command.file.owner, request.pd_handle, [&](Srq& fresh) {
    fresh.user_handle = request.user_handle;
    fresh.limit = 0;
    fresh.failed = false;
    fresh.queue.ring = ring;
    rewind(fresh.queue);
    return true;
  });
  if (srq == nullptr) return errno;
  charge.hand_to(*srq);
  command.write_both(ib_uverbs_create_srq_resp{slot_of(*srq), ring.depth, ring.sges},
                     hns_roce_ib_create_srq_resp{slot_of(*srq)});
  return 0;
}

int modify_srq(const Command& command) {
  const auto request = command.read<ib_uverbs_modify_srq>();
  Srq* srq = command.find<Srq>(request.srq_handle);
  if (srq == nullptr || request.attr_mask != IBV_SRQ_LIMIT ||
      request.srq_limit > srq->queue.ring.depth) {
    return EINVAL;
  }
  if (!command.skipped) srq->limit = request.srq_limit;
  return 0;
}

int query_srq(const Command& command) {
  const Srq* srq = command.find<Srq>(command.read<ib_uverbs_query_srq>().srq_handle);
  if (srq == nullptr) return EINVAL;
  command.write(ib_uverbs_query_srq_resp{srq->queue.ring.depth, srq->queue.ring.sges, srq->limit});
  return 0;
}

int destroy_srq(const Command& command) {
  Srq* srq = command.find<Srq>(command.read<ib_uverbs_destroy_srq>().srq_handle);
  if (srq == nullptr) return EINVAL;
  if (srq->users != 0) return EBUSY;
  if (model().provider_flushes) forget_queues(*srq);
  command.write(ib_uverbs_destroy_srq_resp{withdraw_async_events(*srq)});
  return destroy_unused(command.file, *srq);
}

}  // namespace hns_emu
