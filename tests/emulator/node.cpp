#include "node.hpp"

#include <poll.h>

#include <algorithm>
#include <system_error>
#include <thread>

namespace emulator_test {
namespace {

constexpr uint32_t kSges = 4;

template <class T>
T* made(T* object, const char* what) {
  require(object != nullptr, what);
  return object;
}

void require_zero(int error, const char* what) {
  errno = error;
  require(error == 0, what);
}

ibv_wc next_completion(ibv_cq* cq) {
  ibv_wc completion{};
  if (!eventually([&] { return ibv_poll_cq(cq, 1, &completion) == 1; })) {
    throw std::runtime_error("no completion came");
  }
  return completion;
}

}  // namespace

void require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(50us);
  }
  return true;
}

Context open_device(const std::string& name) {
  const Owned<ibv_device*, ibv_free_device_list> list(made(ibv_get_device_list(nullptr), "list"));
  for (ibv_device** device = list.get(); *device != nullptr; ++device) {
    if (name == ibv_get_device_name(*device)) return Context(ibv_open_device(*device));
  }
  errno = ENODEV;
  return nullptr;
}

Bytes pattern(size_t size, uint32_t seed) {
  Bytes bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(seed++ % 251 + 1);
  return bytes;
}

int poll_events(int fd) {
  pollfd entry{fd, POLLIN, 0};
  poll(&entry, 1, 0);
  return entry.revents;
}

std::vector<ibv_wc> drain(ibv_cq* cq) {
  std::vector<ibv_wc> completions;
  for (ibv_wc next{}; ibv_poll_cq(cq, 1, &next) == 1;) completions.push_back(next);
  return completions;
}

Node::Node(const Shape& shape)
    : memory(shape.memory), context(open_device(shape.device)), shape_(shape) {
  ibv_context* device = made(context.get(), "open");
  domain.reset(made(ibv_alloc_pd(device), "domain"));
  channel.reset(made(ibv_create_comp_channel(device), "channel"));
  send_cq.reset(made(ibv_create_cq(device, shape.cq_depth, nullptr, nullptr, 0), "CQ"));
  receive_cq.reset(made(ibv_create_cq(device, shape.cq_depth, nullptr, channel.get(), 0), "CQ"));
  if (shape.shared_receives) {
    ibv_srq_init_attr attributes{.attr = {shape.depth, kSges}};
    srq.reset(made(ibv_create_srq(domain.get(), &attributes), "SRQ"));
  }
  region = register_memory(kAllRights);
  made(region.get(), "region");
  qp.reset(made(create_qp(), "QP"));
}

ibv_qp* Node::create_qp() const {
  ibv_qp_init_attr attributes{.send_cq = send_cq.get(),
                              .recv_cq = receive_cq.get(),
                              .srq = srq.get(),
                              .cap = {shape_.depth, shape_.depth, kSges, kSges, 64},
                              .qp_type = shape_.type};
  return ibv_create_qp(domain.get(), &attributes);
}

Region Node::register_memory(unsigned rights) {
  return Region(ibv_reg_mr(domain.get(), memory.data(), memory.size(), rights));
}

Address Node::address() const {
  Address own{{}, qp->qp_num, region->rkey, reinterpret_cast<uint64_t>(memory.data())};
  require(ibv_query_gid(context.get(), 1, shape_.gid_index, &own.gid) == 0, "GID");
  return own;
}

void Node::connect(const Address& to, const Tuning& tuning) {
  peer = to;
  ibv_qp_attr attributes{.path_mtu = shape_.mtu,
                         .qkey = kQueueKey,
                         .rq_psn = tuning.receive_psn,
                         .sq_psn = tuning.send_psn,
                         .dest_qp_num = to.qp_number,
                         .qp_access_flags = tuning.rights,
                         .ah_attr = {.grh = {.dgid = to.gid, .sgid_index = shape_.gid_index},
                                     .is_global = 1,
                                     .port_num = 1},
                         .max_rd_atomic = 4,
                         .max_dest_rd_atomic = 4,
                         .min_rnr_timer = tuning.rnr_timer,
                         .port_num = 1,
                         .timeout = tuning.timeout,
                         .retry_cnt = tuning.retries,
                         .rnr_retry = tuning.rnr_retries};
  const bool datagram = shape_.type == IBV_QPT_UD;
  const auto step = [&](ibv_qp_state state, int both, int rc_only, int ud_only) {
    attributes.qp_state = state;
    const int mask = IBV_QP_STATE | both | (datagram ? ud_only : rc_only);
    require_zero(ibv_modify_qp(qp.get(), &attributes, mask), "modify");
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, IBV_QP_ACCESS_FLAGS, IBV_QP_QKEY);
  step(IBV_QPS_RTR, 0,
       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER,
       0);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN,
       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, 0);
  if (datagram) route.reset(made(ibv_create_ah(domain.get(), &attributes.ah_attr), "route"));
}

int Node::move_to(ibv_qp_state state) const {
  ibv_qp_attr attributes{.qp_state = state};
  return ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE);
}

ibv_sge Node::range(size_t offset, uint32_t length) const {
  return {reinterpret_cast<uint64_t>(memory.data()) + offset, length, region->lkey};
}

Bytes Node::bytes(size_t offset, size_t length) const {
  return {memory.data() + offset, memory.data() + offset + length};
}

ibv_send_wr Node::request(ibv_wr_opcode opcode, size_t offset, uint32_t length) {
  last_range_ = range(offset, length);
  ibv_send_wr work{.wr_id = offset,
                   .sg_list = &last_range_,
                   .num_sge = 1,
                   .opcode = opcode,
                   .send_flags = IBV_SEND_SIGNALED};
  if (route) {
    work.wr.ud = {route.get(), peer.qp_number, kQueueKey};
  } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    work.wr.atomic = {.remote_addr = peer.memory + offset, .rkey = peer.key};
  } else {
    work.wr.rdma = {peer.memory + offset, peer.key};
  }
  return work;
}

void Node::post(ibv_send_wr work) const {
  ibv_send_wr* bad = nullptr;
  require_zero(ibv_post_send(qp.get(), &work, &bad), "post");
}

void Node::post(ibv_wr_opcode opcode, size_t offset, uint32_t length) {
  post(request(opcode, offset, length));
}

void Node::post_receive(size_t offset, uint32_t length) const {
  post_receive(offset, std::vector{range(offset, length)});
}

void Node::post_receive(uint64_t id, std::vector<ibv_sge> ranges) const {
  ibv_recv_wr work{id, nullptr, ranges.data(), static_cast<int>(ranges.size())};
  ibv_recv_wr* bad = nullptr;
  require_zero(
      srq ? ibv_post_srq_recv(srq.get(), &work, &bad) : ibv_post_recv(qp.get(), &work, &bad),
      "post a receive");
}

ibv_wc Node::sent() const {
  return next_completion(send_cq.get());
}

ibv_wc Node::received() const {
  return next_completion(receive_cq.get());
}

ibv_event_type Node::async_event() const {
  ibv_async_event event{};
  if (!eventually([&] { return poll_events(context->async_fd) == POLLIN; }) ||
      ibv_get_async_event(context.get(), &event) != 0) {
    throw std::runtime_error("no async event came");
  }
  ibv_ack_async_event(&event);
  return event.event_type;
}

Pair::Pair(const Shape& first, const Shape& second, const Tuning& tuning) : a(first), b(second) {
  std::ranges::copy(pattern(a.memory.size()), a.memory.begin());
  a.connect(b.address(), tuning);
  b.connect(a.address(), tuning);
}

}  // namespace emulator_test
