// The state machine of a queue pair.
#include <cerrno>

#include "driver/command.hpp"
#include "driver/doorbells.hpp"
#include "driver/software_flush.hpp"
#include "nic/receive_queue.hpp"
#include "nic/requester.hpp"

namespace hns_emu {
namespace {

struct Masks {
  uint32_t required;
  uint32_t optional;
};

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  Masks connected;
  Masks datagram;
};

constexpr uint32_t kPort = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr uint32_t kPath = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t kSending =
    IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr uint32_t kConnectedTuning = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t kDatagramTuning = IBV_QP_CUR_STATE | IBV_QP_QKEY;

/// Besides these, any state leads to RESET and to ERR, with no attributes.
constexpr Transition kTransitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, {kPort | IBV_QP_ACCESS_FLAGS, 0}, {kPort | IBV_QP_QKEY, 0}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0, kPort | IBV_QP_ACCESS_FLAGS}, {0, kPort | IBV_QP_QKEY}},
    {IBV_QPS_INIT,
     IBV_QPS_RTR,
     {kPath, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS},
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_RTR, IBV_QPS_RTS, {kSending, kConnectedTuning}, {IBV_QP_SQ_PSN, kDatagramTuning}},
    {IBV_QPS_RTS, IBV_QPS_RTS, {0, kConnectedTuning}, {0, kDatagramTuning}},
};

bool is_allowed(const Qp& qp, ibv_qp_state to, uint32_t mask) {
  mask &= ~uint32_t{IBV_QP_STATE};
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return mask == 0;
  return std::ranges::any_of(kTransitions, [&](const Transition& transition) {
    const Masks& masks = qp.is_datagram ? transition.datagram : transition.connected;
    return transition.from == qp.commanded_state && transition.to == to &&
           (mask & ~masks.optional) == masks.required;
  });
}

bool is_in_range(const File& file, const ib_uverbs_modify_qp& request) {
  const auto bad = [&](uint32_t bit, bool fine) { return (request.attr_mask & bit) != 0 && !fine; };
  const ib_uverbs_qp_dest& route = request.dest;
  return !(
      bad(IBV_QP_PORT, request.port_num == 1) || bad(IBV_QP_PKEY_INDEX, request.pkey_index == 0) ||
      bad(IBV_QP_AV,
          is_valid_route(file, route.is_global != 0, route.port_num, route.sgid_index)) ||
      bad(IBV_QP_PATH_MTU, request.path_mtu >= IBV_MTU_256 && request.path_mtu <= IBV_MTU_4096) ||
      bad(IBV_QP_TIMEOUT, request.timeout < 32) ||
      bad(IBV_QP_MIN_RNR_TIMER, request.min_rnr_timer < 32) ||
      bad(IBV_QP_RETRY_CNT, request.retry_cnt < 8) ||
      bad(IBV_QP_RNR_RETRY, request.rnr_retry < 8) ||
      bad(IBV_QP_MAX_QP_RD_ATOMIC, request.max_rd_atomic <= kMaxReads) ||
      bad(IBV_QP_MAX_DEST_RD_ATOMIC, request.max_dest_rd_atomic <= kMaxReads));
}

void store(Qp& qp, const ib_uverbs_modify_qp& request) {
  const auto take = [&](uint32_t bit, auto& field, const auto& value) {
    if ((request.attr_mask & bit) != 0) field = value;
  };
  Qp::Attributes& set = qp.attributes;
  take(IBV_QP_AV, set.dest, request.dest);
  take(IBV_QP_QKEY, set.qkey, request.qkey);
  take(IBV_QP_DEST_QPN, set.dest_qp_num, request.dest_qp_num);
  take(IBV_QP_ACCESS_FLAGS, set.qp_access_flags, request.qp_access_flags);
  take(IBV_QP_PATH_MTU, set.path_mtu, request.path_mtu);
  take(IBV_QP_MAX_QP_RD_ATOMIC, set.max_rd_atomic, request.max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, set.max_dest_rd_atomic, request.max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, set.min_rnr_timer, request.min_rnr_timer);
  take(IBV_QP_TIMEOUT, set.timeout, request.timeout);
  take(IBV_QP_RETRY_CNT, set.retry_cnt, request.retry_cnt);
  take(IBV_QP_RNR_RETRY, set.rnr_retry, request.rnr_retry);
  take(IBV_QP_RQ_PSN, qp.expected_psn, request.rq_psn & kPsnMask);
  take(IBV_QP_SQ_PSN, qp.send_psn, request.sq_psn & kPsnMask);
  if (const Device* far = find_device(peer_of(qp).gid))
    take(IBV_QP_AV, qp.peer_epoch, far->epoch());
}

/// The provider starts its rings afresh, but leaves the record doorbells to the driver.
void return_to_reset(Qp& qp) {
  expect_cleaning(qp);
  reset_qp(qp);
  for (const uint64_t record : {qp.send_record, qp.receive_record}) {
    if (record != 0) *reinterpret_cast<uint32_t*>(record) = 0;
  }
}

}  // namespace

void reset_qp(Qp& qp) {
  qp.attributes = {};
  qp.connection = ++fabric().last_serial;
  qp.state = qp.commanded_state = IBV_QPS_RESET;
  qp.wants_flush = qp.reported_last_receive = qp.receive.taken = false;
  qp.send_head = qp.lost_head = qp.send_next = 0;
  qp.send_psn = qp.expected_psn = 0;
  qp.retries = {};
  qp.unanswered = {};
  rewind(qp.queue);
  if (model().provider_flushes) track_queues(qp);
}

int modify_qp(const Command& command) {
  const auto request = command.read<ib_uverbs_modify_qp>();
  Qp* qp = command.find<Qp>(request.qp_handle);
  if (qp == nullptr || !is_in_range(command.file, request)) return EINVAL;
  const Access sender(*qp, qp->sender);
  const Access receiver(*qp, qp->receiver);
  const bool moves = (request.attr_mask & IBV_QP_STATE) != 0;
  if (moves && request.qp_state > IBV_QPS_ERR) return EINVAL;
  const ibv_qp_state to = moves ? static_cast<ibv_qp_state>(request.qp_state) : qp->commanded_state;
  if (!is_allowed(*qp, to, request.attr_mask)) return EINVAL;
  qp->commanded_state = to;
  if (command.skipped) return 0;

  store(*qp, request);
  if (to == IBV_QPS_RESET) {
    return_to_reset(*qp);
  } else if (qp->state != IBV_QPS_ERR) {
    qp->state = to;
  }
  if (to == IBV_QPS_ERR) {
    read_record_doorbells(*qp);
    flush(*qp);
  }
  return 0;
}

}  // namespace hns_emu
