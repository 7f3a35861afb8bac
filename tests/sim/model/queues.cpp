// The verbs for queues: making, connecting, posting, polling and destroying.
#include <cstring>
#include <utility>

#include "model/driver.hpp"

namespace sim {
namespace {

using Call = Fabric::Call;
using rebound::protocol::load;

// Two threads may each have looked at the page just before, and a get takes up to four requests.
constexpr int kLateDoorbells = 8;

// Returns whether it reaches the NIC.
bool doorbell(const Object& queue) {
  Context& context = *queue.home;
  Device& device = device_of(queue);
  gap(device, Call::kDoorbell);
  ++context.process->usage.doorbells;
  context.late_doorbells += context.life->page_changed;
  SIM_REQUIRE(context.late_doorbells <= kLateDoorbells,
              "doorbells are rung well after the reset page changed");
  return !context.disassociated() && !(device.resetting() && device.fabric.options.revokes_early);
}

bool post_fails(Device& device) {
  if (device.failing_posts == 0) return false;
  mark<"sim: a post or a poll fails">();
  --device.failing_posts;
  return true;
}

void trace_post(const Qp& qp, const Request& request, const ibv_send_wr& wanted) {
  if (request.opcode != IBV_WR_SEND) {
    return SIM_TRACE("posts request %lu on QP %u: %s %u bytes, key %#x", request.id, qp.qp_num,
                     request.opcode == IBV_WR_RDMA_READ ? "READ" : "WRITE", request.length,
                     request.rkey);
  }
  const auto header =
      load<rebound::protocol::Header>(reinterpret_cast<void*>(wanted.sg_list->addr));
  constexpr std::array kCargoes{"messages", "stores", "replies", "control"};
  SIM_TRACE("posts request %lu on QP %u: frame %u of %s (kind %d), %u bytes, acks %u%s", request.id,
            qp.qp_num, header.number, kCargoes[static_cast<size_t>(cargo_of(header.kind))],
            static_cast<int>(header.kind), request.length, header.received,
            header.wants_ack != 0 ? ", wants an ack" : "");
}

// The provider takes a chain up to the request that it refuses, and rings once for those before.
template <class Wanted>
Wanted* draw_refused(Device& device, Wanted* chain) {
  if (!post_fails(device)) return nullptr;
  Wanted* refused = chain;
  while (refused->next && !dice().one_in(3)) refused = refused->next;
  if (refused != chain) mark<"sim: a chain is refused part-way">();
  return refused;
}

void enqueue(Qp& qp, const ibv_send_wr& wanted) {
  SIM_REQUIRE(qp.posted - qp.freed < qp.cap.max_send_wr, "a send queue overflows");
  SIM_REQUIRE(wanted.num_sge <= static_cast<int>(qp.cap.max_send_sge), "too many segments");
  Request& request =
      qp.sends.emplace_back(Request{wanted.wr_id, wanted.opcode, wanted.send_flags, qp.send_psn, 0,
                                    wanted.wr.rdma.remote_addr, wanted.wr.rdma.rkey});
  ++qp.posted;
  qp.send_psn = (qp.send_psn + 1) & 0xffffff;
  for (const ibv_sge& part : std::span(wanted.sg_list, wanted.num_sge)) {
    if ((request.flags & IBV_SEND_INLINE) == 0) {
      request.segments[request.count++] = part;
    } else {
      SIM_REQUIRE(request.length + part.length <= request.inlined.size(), "too much inline data");
      std::memcpy(&request.inlined[request.length], reinterpret_cast<void*>(part.addr),
                  part.length);
    }
    request.length += part.length;
  }
  if (request.opcode != IBV_WR_SEND) {
    if (Watcher* watcher = qp.device().fabric.watcher_of(request.address)) watcher->on_post(qp);
  }
  if (scheduler().tracing()) trace_post(qp, request, wanted);
}

int post_send(ibv_qp* handle, ibv_send_wr* chain, ibv_send_wr** bad) {
  Qp& qp = use<Qp>(handle);
  const bool rings = doorbell(qp);
  ibv_send_wr* refused = draw_refused(qp.device(), chain);
  if (refused) *bad = refused;
  if (refused == chain) return ENOMEM;
  for (; chain != refused; chain = chain->next) enqueue(qp, *chain);
  if (!rings) {
    mark<"sim: a doorbell is lost">();
  } else if (qp.state == IBV_QPS_ERR) {
    qp.halt(!qp.frozen && !qp.device().resetting());
  } else {
    qp.ring_doorbell();
  }
  return refused ? ENOMEM : 0;
}

int post_receives(const Object& queue, Receives& receives, ibv_recv_wr* chain, ibv_recv_wr** bad) {
  const bool rings = doorbell(queue);
  ibv_recv_wr* refused = draw_refused(device_of(queue), chain);
  if (refused) *bad = refused;
  for (; chain != refused && rings; chain = chain->next) {
    SIM_REQUIRE(receives.posted.size() < receives.depth, "a receive queue overflows");
    receives.posted.push_back({chain->wr_id, *chain->sg_list});
  }
  return refused ? ENOMEM : 0;
}

int poll_cq(ibv_cq* handle, int most, ibv_wc* entries) {
  Cq& cq = use<Cq>(handle);
  Device& device = device_of(cq);
  if (cq.home->process->dead) return 0;
  // Polls that find nothing are too many to be worth a fault each.
  if (cq.ring.empty() && !dice().one_in(8)) return 0;
  gap(device, Call::kPoll);
  if (cq.home->life->page_changed && device.fabric.options.own_flushes) {
    mark<"sim: the provider makes up a completion">();
    entries[0] = {.wr_id = dice().below(64), .status = IBV_WC_WR_FLUSH_ERR, .qp_num = kFirstQp};
    return 1;
  }
  if (dice().one_in(4) && post_fails(device)) return -1;
  int count = 0;
  for (; count < most && !cq.ring.empty(); ++count) {
    const Completion& completion = cq.ring.front();
    entries[count] = completion.entry;
    completion.qp->freed = std::max(completion.qp->freed, completion.frees);
    cq.ring.pop_front();
  }
  if (count != 0) gap(device, Call::kPoll);
  return count;
}

// Completions that are there already raise no event.
int req_notify_cq(ibv_cq* handle, int) {
  Cq& cq = use<Cq>(handle);
  if (cq.armed && !cq.home->life->page_changed) return 0;
  if (doorbell(cq)) cq.armed = true;
  return 0;
}

int connect(Qp& qp, const ibv_qp_attr& wanted) {
  Device& device = qp.device();
  if (!device.has_gid_at(wanted.ah_attr.grh.sgid_index)) return EINVAL;
  if (!device.has_carrier()) return ETIMEDOUT;
  const auto far =
      device.fabric.devices.find(load<rebound::protocol::Ip>(&wanted.ah_attr.grh.dgid));
  Device* far_device = far == device.fabric.devices.end() ? nullptr : far->second;
  if (far_device && !device.is_wired_to(*far_device)) {
    mark<"sim: a pair of ports is tried that has no path">();
    if (!device.fabric.options.has_gateway) return ENETUNREACH;
  }
  qp.far_device = far_device;
  qp.far_number = wanted.dest_qp_num;
  qp.receive_psn = wanted.rq_psn;
  qp.gid_slot = wanted.ah_attr.grh.sgid_index;
  SIM_TRACE("connects QP %u to %s QP %u", qp.qp_num,
            qp.far_device ? qp.far_device->name.c_str() : "nobody's", qp.far_number);
  return 0;
}

}  // namespace

void offer_queue_operations(ibv_context& context) {
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = req_notify_cq;
  context.ops.post_send = post_send;
  context.ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* wanted, ibv_recv_wr** bad) {
    return post_receives(use<Qp>(qp), use<Qp>(qp).own_receives, wanted, bad);
  };
  context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* wanted, ibv_recv_wr** bad) {
    return post_receives(use<Srq>(srq), use<Srq>(srq).receives, wanted, bad);
  };
}

}  // namespace sim

using namespace sim;  // What follows is libibverbs' own names.

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* handle) {
  auto& context = use<Context>(handle);
  if (context.disassociated()) return refuse<CompletionChannel>(EIO);
  if (out_of_descriptors()) return refuse<CompletionChannel>(EMFILE);
  auto& channel = create<CompletionChannel>(context, context);
  channel.file = std::make_shared<EventFile<Cq*>>();
  channel.fd = Kernel::open(channel.file);
  context.life->channels.push_back(&channel);
  return &channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* handle) {
  auto& channel = use<CompletionChannel>(handle);
  destroy(channel, channel.home);
  Kernel::close(channel.fd);
  return 0;
}

ibv_cq* ibv_create_cq(ibv_context* handle, int depth, void* owner, ibv_comp_channel* channel, int) {
  auto& context = use<Context>(handle);
  if (const int error = fallible_command(context); error > 0) return refuse<Cq>(error);
  Cq& cq = create<Cq>(context, use<CompletionChannel>(channel));
  cq.channel = channel;
  cq.cq_context = owner;
  cq.cqe = depth;
  return &cq;
}

int ibv_destroy_cq(ibv_cq* handle) {
  Cq& cq = use<Cq>(handle);
  command(cq);
  SIM_REQUIRE(cq.unacknowledged == 0, "destroying a CQ waits for ever for an event's ack");
  auto& channel = use<CompletionChannel>(cq.channel);
  std::erase(channel.file->events, &cq);
  destroy(cq, &channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* handle, ibv_cq** cq, void** owner) {
  EventFile<Cq*>& file = *use<CompletionChannel>(handle).file;
  errno = file.broken ? EIO : EAGAIN;
  if (file.events.empty()) return -1;
  ++file.events.front()->unacknowledged;
  *cq = file.events.front();
  *owner = (*cq)->cq_context;
  file.events.pop_front();
  return 0;
}

void ibv_ack_cq_events(ibv_cq* handle, unsigned count) {
  use<Cq>(handle).unacknowledged -= static_cast<int>(count);
}

ibv_srq* ibv_create_srq(ibv_pd* handle, ibv_srq_init_attr* wanted) {
  Pd& pd = use<Pd>(handle);
  if (const int error = fallible_command(pd); error > 0) return refuse<Srq>(error);
  Srq& srq = create<Srq>(*pd.home, pd);
  srq.pd = &pd;
  srq.srq_context = wanted->srq_context;
  srq.receives.depth = wanted->attr.max_wr - 1;
  return &srq;
}

int ibv_destroy_srq(ibv_srq* handle) {
  Srq& srq = use<Srq>(handle);
  command(srq);
  destroy(srq, static_cast<Pd*>(srq.pd));
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* handle, ibv_qp_init_attr* wanted) {
  Pd& pd = use<Pd>(handle);
  if (const int error = fallible_command(pd); error > 0) return refuse<Qp>(error);
  Device& device = device_of(pd);
  if (std::cmp_greater_equal(pd.home->life->qps.size(), device.limits.qps)) {
    SIM_TRACE("is refused a QP");
    device.fabric.short_of_qps = true;
    if (device.fabric.on_no_qp) device.fabric.on_no_qp(device, *pd.home->process);
    return refuse<Qp>(device.fabric.options.no_qp_error);
  }
  Qp& qp = create<Qp>(*pd.home, pd);
  qp.qp_context = wanted->qp_context;
  qp.pd = &pd;
  qp.send_cq = wanted->send_cq;
  qp.recv_cq = wanted->recv_cq;
  qp.srq = wanted->srq;
  qp.cap = wanted->cap;
  qp.own_receives.depth = wanted->cap.max_recv_wr;
  qp.qp_num = pd.home->life->qps.add(&qp);
  ++use<Cq>(qp.send_cq).users;
  ++use<Cq>(qp.recv_cq).users;
  if (qp.srq) ++use<Srq>(qp.srq).users;
  SIM_TRACE("creates %s QP %u", device.name.c_str(), qp.qp_num);
  return &qp;
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* wanted, int) {
  Qp& qp = use<Qp>(handle);
  if (const int error = fallible_command(qp)) return std::max(error, 0);
  if (wanted->qp_state == IBV_QPS_ERR) {
    qp.last_gasp();
    qp.halt(!qp.device().resetting());
    return 0;
  }
  if (wanted->qp_state != qp.state + 1) return EINVAL;
  if (const int error = wanted->qp_state == IBV_QPS_RTR ? connect(qp, *wanted) : 0) return error;
  if (wanted->qp_state == IBV_QPS_RTS) {
    ++qp.home->process->usage.links;
    qp.send_psn = wanted->sq_psn;
    qp.ack_timeout = 4096ns * (1 << wanted->timeout);
    qp.retry_limit = wanted->retry_cnt;
  }
  qp.state = wanted->qp_state;
  return 0;
}

// As the provider does, it takes the QP's completions out of the CQs.
int ibv_destroy_qp(ibv_qp* handle) {
  Qp& qp = use<Qp>(handle);
  SIM_REQUIRE(!qp.device().fabric.faultless || qp.device().fabric.short_of_qps,
              "a healthy link is broken");
  const int result = command(qp);
  if (result == 0 && qp.far_device && qp.device().failing_destroys != 0) {
    --qp.device().failing_destroys;
    return EBUSY;
  }
  if (result == 0) {
    qp.last_gasp();
    qp.home->life->qps.remove(qp.qp_num, qp);
  } else if (qp.live()) {
    mark<"sim: a destroy reports success and does nothing">();
  }
  SIM_TRACE("destroys %s QP %u%s", qp.device().name.c_str(), qp.qp_num,
            qp.live() ? ", to no effect" : "");
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    std::erase_if(use<Cq>(cq).ring, [&](const Completion& old) { return old.qp == &qp; });
    --use<Cq>(cq).users;
  }
  if (qp.srq) --use<Srq>(qp.srq).users;
  destroy(qp, static_cast<Pd*>(qp.pd));
  return 0;
}
}
