#include "world.hpp"

#include <sys/prctl.h>

#include <array>

#include "recovery/poller.hpp"
#include "transport/random.hpp"

namespace rebound::fuzz {
namespace {

World* current = nullptr;
ibv_device the_device{.name = "stub_0"};

int idle_fd() {
  static const transport::Signal kNeverRaised;
  return kNeverRaised.fd();
}

template <class T>
T* create(const T& object) {
  ++world().objects;
  return new T(object);
}

template <class T>
int destroy(T* object) {
  --world().objects;
  delete object;
  return 0;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr**) {
  require(qp->state == IBV_QPS_RTS, "work is posted only to a connected QP");
  for (; request; request = request->next) {
    Request noted{request->opcode, request->wr_id, (request->send_flags & IBV_SEND_SIGNALED) != 0,
                  request->opcode == IBV_WR_SEND ? 0 : request->wr.rdma.rkey};
    if (request->opcode == IBV_WR_SEND) {
      for (const ibv_sge& part : std::span(request->sg_list, request->num_sge)) {
        append(noted.frame, {reinterpret_cast<const std::byte*>(part.addr), part.length});
      }
      require(noted.frame.size() <= protocol::kFrameSize, "no frame is longer than the limit");
    }
    world().posted.push_back(std::move(noted));
  }
  return 0;
}

template <class Queue>
int post_receives(Queue*, ibv_recv_wr* request, ibv_recv_wr**) {
  for (; request; request = request->next) {
    require(request->sg_list->length == protocol::kFrameSize, "the NIC enforces the frame limit");
  }
  return 0;
}

}  // namespace

World::World() {
  // Clearing a huge page for each input would take most of the time.
  [[maybe_unused]] static const int kSmallPages = prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  current = this;
}

World::~World() {
  require(objects == 0, "every verbs object is destroyed");
  current = nullptr;
}

World& world() {
  return *current;
}

Host::Host() : device(transport::describe(the_device, {}), alarm) {
  device.open();
}

}  // namespace rebound::fuzz

using rebound::fuzz::create;
using rebound::fuzz::destroy;
using rebound::fuzz::world;

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it so.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rebound::fuzz::Input input(data, size);
  rebound::fuzz::test(input);
  return 0;
}

uint64_t rebound::transport::random_number() {
  return ++world().draws * 0x9e3779b97f4a7c15;
}

namespace rebound::recovery {

Poller::Watch::Watch(Poller& poller, int fd, uint32_t, std::function<void()> ready)
    : poller_(poller), fd_(fd) {
  poller.watches_[fd] = std::move(ready);
}

Poller::Watch::~Watch() {
  poller_.watches_.erase(fd_);
}

Time Poller::now() {
  return world().now;
}

}  // namespace rebound::recovery

ibv_device** ibv_get_device_list(int*) {
  static std::array<ibv_device*, 2> list{&rebound::fuzz::the_device, nullptr};
  return list.data();
}

void ibv_free_device_list(ibv_device**) {}

__be64 ibv_get_device_guid(ibv_device*) {
  return 1;
}

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context context{.device = device, .async_fd = rebound::fuzz::idle_fd()};
  context.ops.poll_cq = [](ibv_cq*, int, ibv_wc*) { return 0; };
  context.ops.req_notify_cq = [](ibv_cq*, int) { return 0; };
  context.ops.post_send = rebound::fuzz::post_send;
  context.ops.post_recv = rebound::fuzz::post_receives;
  context.ops.post_srq_recv = rebound::fuzz::post_receives;
  return create(context);
}

int ibv_query_device(ibv_context*, ibv_device_attr* limits) {
  *limits = {};
  limits->max_qp_wr = limits->max_srq_wr = 32;
  limits->max_sge = limits->max_sge_rd = limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = 4;
  limits->max_cqe = 256;
  limits->max_srq = limits->phys_port_cnt = 1;
  return 0;
}

// The brackets keep verbs.h's macros of the same names away.
int(ibv_query_port)(ibv_context*, uint8_t, _compat_ibv_port_attr* attributes) {
  auto& port = *reinterpret_cast<ibv_port_attr*>(attributes);
  port.state = IBV_PORT_ACTIVE;
  port.active_mtu = IBV_MTU_2048;
  port.gid_tbl_len = 1;
  port.link_layer = IBV_LINK_LAYER_ETHERNET;
  return 0;
}

int _ibv_query_gid_ex(ibv_context*, uint32_t, uint32_t, ibv_gid_entry* entry, uint32_t, size_t) {
  *entry = {.gid = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}},
            .gid_type = IBV_GID_TYPE_ROCE_V2};
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return create(ibv_pd{context});
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t, unsigned) {
  const uint32_t key = ++world().last_handle;
  return create(ibv_mr{pd->context, pd, address, length, key, key, key});
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, size_t length, int) {
  return ibv_reg_mr_iova2(pd, address, length, 0, 0);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return create(ibv_comp_channel{context, rebound::fuzz::idle_fd()});
}

ibv_cq* ibv_create_cq(ibv_context* context, int, void*, ibv_comp_channel*, int) {
  return create(ibv_cq{context});
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr*) {
  return create(ibv_srq{pd->context});
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr*) {
  ++world().qps;
  return create(ibv_qp{.context = pd->context, .qp_num = ++world().last_handle});
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int) {
  if (attributes->qp_state == IBV_QPS_RTR) {
    rebound::fuzz::require(qp->state == IBV_QPS_INIT, "a QP is connected only once");
    world().connections.push_back(*attributes);
  }
  qp->state = attributes->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  --world().qps;
  return destroy(qp);
}

int ibv_destroy_srq(ibv_srq* srq) {
  return destroy(srq);
}

int ibv_destroy_cq(ibv_cq* cq) {
  return destroy(cq);
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy(channel);
}

int ibv_dereg_mr(ibv_mr* mr) {
  return destroy(mr);
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return destroy(pd);
}

int ibv_close_device(ibv_context* context) {
  return destroy(context);
}
