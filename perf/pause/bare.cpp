#include "bare.hpp"

#include <thread>

namespace pause_bench {
namespace {

using namespace std::chrono_literals;
using cases::require;
using verbs::check;
using verbs::checked;

constexpr uint8_t kPort = 1;
constexpr auto kNap = 100us;  // Between two looks at what it waits for.

verbs::Route first_route(ibv_context& context) {
  return verbs::find_route(context, verbs::describe(*context.device, {}).ports.at(0));
}

}  // namespace

Opened::Opened(std::string name) : name_(std::move(name)) {
  require(try_to_open(), name_ + " can be opened");
}

bool Opened::try_to_open() {
  const verbs::DeviceList list = verbs::list_devices();
  for (size_t i = 0; list[i]; ++i) {
    if (list[i]->name == name_) context_.reset(ibv_open_device(list[i]));
  }
  return context_ != nullptr;
}

void Opened::await_removal() const {
  for (ibv_async_event event{}; event.event_type != IBV_EVENT_DEVICE_FATAL;) {
    check(ibv_get_async_event(context_.get(), &event), "ibv_get_async_event");
    ibv_ack_async_event(&event);
  }
}

// Listing devices is slow, so it looks for the node first. The old one can outlast the event.
void Opened::reopen() {
  const std::string node = std::string("/dev/infiniband/") + context_->device->dev_name;
  context_.reset();
  while (access(node.c_str(), F_OK) != 0 || !try_to_open()) std::this_thread::sleep_for(kNap);
}

void Opened::await_port() const {
  for (ibv_port_attr port{};; std::this_thread::sleep_for(kNap)) {
    check(ibv_query_port(context_.get(), kPort, &port), "ibv_query_port");
    if (port.state == IBV_PORT_ACTIVE) return;
  }
}

Bare::Bare(const std::string& device, const cases::Line& peer)
    : peer_(peer), device_(device), route_(first_route(device_.context())) {
  build();
}

void Bare::build() {
  pd_.reset(checked(ibv_alloc_pd(&device_.context()), "ibv_alloc_pd"));
  cq_.reset(checked(ibv_create_cq(&device_.context(), 64, nullptr, nullptr, 0), "ibv_create_cq"));
  mr_.reset(checked(ibv_reg_mr(pd_.get(), &message_, sizeof message_, IBV_ACCESS_LOCAL_WRITE),
                    "ibv_reg_mr"));
  create_qp();
}

void Bare::create_qp() {
  qp_.reset();
  ibv_qp_init_attr wanted{
      .send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC};
  qp_.reset(checked(ibv_create_qp(pd_.get(), &wanted), "ibv_create_qp"));
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT, .port_num = kPort};
  check(ibv_modify_qp(qp_.get(), &init,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "INIT");
}

void Bare::outlive_reset() {
  device_.await_removal();
  qp_.reset();
  mr_.reset();
  cq_.reset();
  pd_.reset();
  device_.reopen();
  build();
  device_.await_port();
}

void Bare::connect(const End& far) {
  ibv_qp_attr ready{.qp_state = IBV_QPS_RTR,
                    .path_mtu = static_cast<ibv_mtu>(far.port.mtu),
                    .dest_qp_num = far.qp,
                    .ah_attr = verbs::address_vector(route_, far.port),
                    .min_rnr_timer = route_.path.rnr_timer,
                    .timeout = route_.path.ack_timeout,
                    .retry_cnt = route_.path.retries};
  check(ibv_modify_qp(qp_.get(), &ready,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
        "RTR");
  ready.qp_state = IBV_QPS_RTS;
  check(ibv_modify_qp(qp_.get(), &ready,
                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
        "RTS");
}

void Bare::await_completion() {
  ibv_wc completion{};
  while (ibv_poll_cq(cq_.get(), 1, &completion) == 0) std::this_thread::yield();
  require(completion.status == IBV_WC_SUCCESS, "the bare program's message gets through");
}

void Bare::send() {
  peer_.say(End{route_.address, qp_->qp_num});
  connect(peer_.hear<End>());
  ibv_sge segment{reinterpret_cast<uintptr_t>(&message_), sizeof message_, mr_->lkey};
  ibv_send_wr request{
      .sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(qp_.get(), &request, &refused), "ibv_post_send");
  await_completion();
}

Clock::time_point Bare::receive(bool replaces_qp) {
  const End far = peer_.hear<End>();
  if (replaces_qp) create_qp();
  ibv_sge segment{reinterpret_cast<uintptr_t>(&message_), sizeof message_, mr_->lkey};
  ibv_recv_wr request{.sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp_.get(), &request, &refused), "ibv_post_recv");
  connect(far);
  peer_.say(End{route_.address, qp_->qp_num});
  await_completion();
  return Clock::now();
}

}  // namespace pause_bench
