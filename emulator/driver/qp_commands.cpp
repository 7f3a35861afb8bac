// Commands that create, query and destroy queue pairs.
#include <rdma/hns-abi.h>

#include <bit>

#include "driver/command.hpp"
#include "driver/software_flush.hpp"
#include "driver/usage.hpp"
#include "nic/completion.hpp"
#include "nic/dma.hpp"
#include "nic/events.hpp"

namespace hns_emu {
namespace {

constexpr uint32_t kWqeSize = 64;
constexpr uint32_t kHardwarePage = 4096;

bool is_valid(const Command& command, const ib_uverbs_create_qp& request) {
  return command.find<Domain>(request.pd_handle) != nullptr &&
         command.find<Cq>(request.send_cq_handle) != nullptr &&
         command.find<Cq>(request.recv_cq_handle) != nullptr &&
         (request.is_srq == 0 || command.find<Srq>(request.srq_handle) != nullptr) &&
         std::max(request.max_send_wr, request.max_recv_wr) <= kMaxQueueDepth &&
         std::max(request.max_send_sge, request.max_recv_sge) <= kMaxSges &&
         request.max_inline_data <= kMaxInline;
}

struct Layout {
  Qp::SendRing send;
  ReceiveQueue::Ring receive;
  uint64_t end;
};

/// The provider's buffer holds the send queue, its extension and the receive queue, in that order.
/// Each is a power of two, and the first two are at least a hardware page.
Layout locate_rings(const ib_uverbs_create_qp& request, uint64_t buffer) {
  const uint32_t depth = std::bit_ceil(request.max_send_wr);
  const uint32_t sges_in_slot = request.qp_type == IBV_QPT_UD ? 0 : 2;
  uint32_t extension_sges = 0;
  if (request.max_send_sge > sges_in_slot) {
    extension_sges = std::max<uint32_t>(
        std::bit_ceil(depth * (request.max_send_sge - sges_in_slot)), kHardwarePage / sizeof(Sge));
  }
  const uint64_t extension = buffer + std::max(depth * kWqeSize, kHardwarePage);
  const uint64_t receives = extension + extension_sges * sizeof(Sge);
  const uint32_t sges = std::bit_ceil(request.max_recv_sge);
  return {{buffer, extension, depth, extension_sges},
          {receives, 0, std::bit_ceil(request.max_recv_wr), sges},
          receives + request.max_recv_wr * sges * sizeof(Sge)};
}

void add_to_users(const Qp& qp, int change) {
  fabric().cqs[qp.send_cq].users += change;
  fabric().cqs[qp.receive_cq].users += change;
  if (qp.srq != kNone) fabric().srqs[qp.srq].users += change;
}

/// Needs the table lock. The lowest free number is taken, so all below it are in use.
bool take_number(Qp& qp) {
  Device& device = device_of(qp);
  qp.number = device.qp_numbers.add(slot_of(qp), model().max_qps);
  if (qp.number == kNone) {
    ++device.refused_qps;
    return false;
  }
  device.most_qps = std::max(device.most_qps.load(), qp.number - kFirstQpNumber + 1);
  return true;
}

}  // namespace

int create_qp(const Command& command) {
  const auto& request = command.read<ib_uverbs_create_qp>();
  const Chip& chip = model().chip;
  if (request.qp_type != IBV_QPT_RC && (request.qp_type != IBV_QPT_UD || chip.is_hip08())) {
    return EOPNOTSUPP;
  }
  // HIP08 has to clear the QP's flow control state, and no answer comes.
  if (command.skipped) return ETIMEDOUT;
  const uint32_t max_inline = std::min(request.max_inline_data, chip.max_inline);
  if (!is_valid(command, request)) return EINVAL;
  const auto rings = command.read<hns_roce_ib_create_qp>(sizeof request);
  const Layout layout = locate_rings(request, rings.buf_addr);
  Charge charge(command.file, {pages_in(rings.buf_addr, layout.end - rings.buf_addr),
                               {rings.sdb_addr, rings.db_addr}});
  if (charge.error() != 0) return charge.error();

  bool is_refused = false;
  Qp* qp = create<Qp>(command.file.owner, request.pd_handle, [&](Qp& fresh) {
    fresh.user_handle = request.user_handle;
    fresh.is_datagram = request.qp_type == IBV_QPT_UD;
    fresh.signals_all = request.sq_sig_all != 0;
    fresh.send_cq = request.send_cq_handle;
    fresh.receive_cq = request.recv_cq_handle;
    fresh.srq = request.is_srq != 0 ? request.srq_handle : kNone;
    fresh.capacity = {request.max_send_wr, request.max_recv_wr, request.max_send_sge,
                      request.max_recv_sge, max_inline};
    fresh.send_ring = layout.send;
    fresh.queue.ring = layout.receive;
    fresh.send_record = rings.sdb_addr;
    fresh.receive_record = rings.db_addr;
    is_refused = !take_number(fresh);
    return !is_refused;
  });
  if (qp == nullptr) return is_refused ? model().flavor.out_of_qps : errno;
  charge.hand_to(*qp);
  add_to_users(*qp, 1);
  {
    const Access sender(*qp, qp->sender);
    const Access receiver(*qp, qp->receiver);
    reset_qp(*qp);
  }

  hns_roce_ib_create_qp_resp granted{HNS_ROCE_QP_CAP_RQ_RECORD_DB | HNS_ROCE_QP_CAP_SQ_RECORD_DB};
  // HIP09 has direct WQEs, and in a reset the provider fails as it maps their page. They are
  // granted only then, because a direct WQE that works would be one more doorbell to notice.
  if (is_revoked(*qp) && !chip.is_hip08()) granted.cap_flags |= HNS_ROCE_QP_CAP_DIRECT_WQE;
  command.write_both(
      ib_uverbs_create_qp_resp{slot_of(*qp), qp->number, request.max_send_wr, request.max_recv_wr,
                               request.max_send_sge, request.max_recv_sge, max_inline},
      granted);
  return 0;
}

int query_qp(const Command& command) {
  Qp* qp = command.find<Qp>(command.read<ib_uverbs_query_qp>().qp_handle);
  if (qp == nullptr) return EINVAL;
  const Access sender(*qp, qp->sender);
  const Access receiver(*qp, qp->receiver);
  const Qp::Attributes& set = qp->attributes;
  const auto state = static_cast<uint8_t>(qp->state.load());
  command.write(ib_uverbs_query_qp_resp{
      .dest = set.dest,
      .max_send_wr = qp->capacity.max_send_wr,
      .max_recv_wr = qp->capacity.max_recv_wr,
      .max_send_sge = qp->capacity.max_send_sge,
      .max_recv_sge = qp->capacity.max_recv_sge,
      .max_inline_data = qp->capacity.max_inline_data,
      .qkey = set.qkey,
      .rq_psn = qp->expected_psn,
      .sq_psn = qp->send_psn,
      .dest_qp_num = set.dest_qp_num,
      .qp_access_flags = set.qp_access_flags,
      .qp_state = state,
      .cur_qp_state = state,
      .path_mtu = set.path_mtu,
      .max_rd_atomic = set.max_rd_atomic,
      .max_dest_rd_atomic = set.max_dest_rd_atomic,
      .min_rnr_timer = set.min_rnr_timer,
      .port_num = 1,
      .timeout = set.timeout,
      .retry_cnt = set.retry_cnt,
      .rnr_retry = set.rnr_retry,
      .sq_sig_all = qp->signals_all,
  });
  return 0;
}

int destroy_qp(const Command& command) {
  Qp* qp = command.find<Qp>(command.read<ib_uverbs_destroy_qp>().qp_handle);
  if (qp == nullptr) return EINVAL;
  // The QP must raise no event, and write no CQE, after those are counted.
  if (!loses_commands(stage_of(*qp))) halt(*qp);
  expect_cleaning(*qp);
  command.write(ib_uverbs_destroy_qp_resp{withdraw_async_events(*qp)});
  add_to_users(*qp, -1);
  if (model().provider_flushes) forget_queues(*qp);
  return destroy_unused(command.file, *qp);
}

}  // namespace hns_emu
