#include "transport/link.hpp"

#include "transport/channel.hpp"
#include "transport/random.hpp"

namespace rebound::transport {
namespace {

// A receiver without buffers may be stopped in a debugger, so try for ever.
constexpr uint8_t kRnrRetries = 7;

// Drivers do not agree on an error for their limit: hns says ENOSPC, ENOMEM or EPERM by its age,
// rxe EINVAL or ENOMEM, and mlx5 ENOMEM or EAGAIN. Only a busy or departed device is ruled out.
ibv_qp* create_qp(ibv_pd& pd, ibv_qp_init_attr& wanted) try {
  return checked(ibv_create_qp(&pd, &wanted), "ibv_create_qp");
} catch (const LimitError&) {
  throw;
} catch (const std::system_error& error) {
  const int code = error.code().value();
  if (code == EBUSY || code == ETIMEDOUT || code == EIO) throw;
  throw NoQp(std::string("the device has no QP to spare (") + error.what() + ')');
}

}  // namespace

Link::Link(Queues& queues, Buffers& buffers, Lock& lock, const Route& route)
    : queues_(queues),
      pins_(queues.device().pins()),
      lock_(lock),
      depth_(queues.epoch().limits().queue_depth),
      inline_bytes_(queues.epoch().limits().inline_bytes),
      route_(route) {
  if (queues.full()) throw NoQp("the receive CQ has no room for another QP");
  Epoch& epoch = queues.epoch();
  ibv_qp_init_attr wanted{};
  wanted.qp_context = static_cast<Breakable*>(this);
  wanted.send_cq = queues.send_cq();
  wanted.recv_cq = queues.receive_cq();
  wanted.srq = queues.srq();
  wanted.cap = {depth_, wanted.srq ? 0 : kOwnReceives,
                static_cast<uint32_t>(queues.device().info().max_segments), wanted.srq ? 0U : 1U,
                inline_bytes_};
  wanted.qp_type = IBV_QPT_RC;
  qp_.reset(create_qp(epoch.pd(), wanted));
  if (!queues.srq()) own_receives_.emplace(buffers, nullptr, qp_.get(), kOwnReceives);

  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_INIT;
  state.port_num = route.port;
  state.pkey_index = route.pkey_index;
  state.qp_access_flags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  check(ibv_modify_qp(qp_.get(), &state,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "moving a QP to INIT");

  // QP numbers repeat after a reset. A fresh PSN keeps an old link's packets out.
  const auto psn = static_cast<uint32_t>(random_number() & 0xffffff);
  end_ = {route.address, epoch.id(), qp_->qp_num, psn, epoch.limits().reads_served};
}

void Link::connect(const protocol::LinkEnd& far, uint64_t number) {
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_RTR;
  state.path_mtu = static_cast<ibv_mtu>(std::min(end_.port.mtu, far.port.mtu));
  state.dest_qp_num = far.qp;
  state.rq_psn = far.psn;
  state.max_dest_rd_atomic = static_cast<uint8_t>(end_.reads);
  state.min_rnr_timer = route_.path.rnr_timer;
  state.ah_attr = address_vector(route_, far.port);
  check(ibv_modify_qp(qp_.get(), &state,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
        "moving a QP to RTR");

  state.qp_state = IBV_QPS_RTS;
  state.sq_psn = end_.psn;
  state.timeout = route_.path.ack_timeout;
  state.retry_cnt = route_.path.retries;
  state.rnr_retry = kRnrRetries;
  state.max_rd_atomic =
      static_cast<uint8_t>(std::min(queues_.epoch().limits().reads_issued, far.reads));
  check(ibv_modify_qp(qp_.get(), &state,
                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
        "moving a QP to RTS");
  number_ = number;
  far_epoch_ = far.epoch;
  looped_ = far.epoch == end_.epoch && far.qp == end_.qp && far.psn == end_.psn;
}

void Link::flush() {
  ibv_qp_attr state{};
  state.qp_state = IBV_QPS_ERR;
  // If this fails, destroy still stops the QP, and at worst a shared receive is lost.
  if (qp_) ibv_modify_qp(qp_.get(), &state, IBV_QP_STATE);
}

bool Link::destroy() {
  if (qp_ && ibv_destroy_qp(qp_.get()) == 0) std::ignore = qp_.release();
  return !qp_;
}

void Link::drain() {
  queues_.count_signalled(-std::exchange(signalled_, 0));
  if (own_receives_) own_receives_->drain();
}

void Link::on_error_event(const char* event) {
  const std::lock_guard lock(lock_);
  if (channel()) channel_->break_link(event);
}

}  // namespace rebound::transport
