// libibverbs and the device file, as far as the product uses them.
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "model/nic.hpp"

namespace sim {
namespace {

using Call = Fabric::Call;
using Page = Options::Page;
using Stage = Device::Stage;
using rebound::protocol::load;

// Each of two threads may have looked at the page just before, and a get takes four requests.
constexpr int kLateDoorbells = 5;
constexpr int kNoEffect = -1;

Device& device_of(const Object& object) {
  return *object.home->life->nic;
}

// The rest of the world may move here, and a fault may strike.
void gap(Device& device, Call call) {
  if (device.fabric.on_call) device.fabric.on_call(device, call);
  if (dice().one_in(device.fabric.options.preemption_odds)) {
    scheduler().sleep(dice().spread(1us, dice().one_in(8) ? 3ms : 50us));
  } else if (call == Call::kCommand) {
    scheduler().sleep(dice().spread(2us, 60us));
  } else {
    scheduler().spend(call == Call::kPoll ? 20ns : 100ns);
  }
}

template <class T, class Handle>
T& use(Handle* handle) {
  T& object = *static_cast<T*>(handle);
  SIM_REQUIRE(!object.destroyed, "a verbs object is used after its destroy");
  return object;
}

// Returns an error number, zero, or kNoEffect for a false success.
int command(const Object& object) {
  Context& context = *object.home;
  Device& device = device_of(object);
  if (context.process->on_command) context.process->on_command();
  gap(device, Call::kCommand);
  if (now() < device.busy_until && device.busy_error == 0) {
    mark<"sim: a command blocks">();
    scheduler().sleep(device.busy_until - now());
  }
  if (!context.disassociated() && device.stage == Stage::kResetting) {
    scheduler().sleep(std::min<Duration>(1s, device.stage_ends - now() + 1ns));
    if (!context.disassociated() && device.stage == Stage::kResetting) return EBUSY;
  }
  if (context.disassociated()) return EIO;
  const bool lies = device.stage == Stage::kResetDone ||
                    (device.stage == Stage::kDown && device.fabric.options.lies_early);
  return lies ? kNoEffect : 0;
}

// For a command that makes or changes something.
int fallible_command(const Object& object) {
  const int result = command(object);
  const Device& device = device_of(object);
  return result == 0 && now() < device.busy_until && !dice().one_in(3) ? device.busy_error : result;
}

template <class T>
T* refuse(int error) {
  errno = error;
  return nullptr;
}

template <class T>
T& create(Context& context, Object& parent) {
  T& object = context.life->nic->fabric.make<T>();
  object.home = &context;
  object.context = &context;
  ++parent.users;
  ++context.process->verbs_objects;
  return object;
}

void destroy(Object& object, Object* parent) {
  SIM_REQUIRE(object.users == 0, "a verbs object is destroyed while another depends on it");
  object.destroyed = true;
  if (parent) --parent->users;
  --object.home->process->verbs_objects;
}

// The lowest free place from `first` on.
template <class T>
uint32_t enrol(std::vector<T*>& table, size_t first, T* object) {
  const auto place = std::find(table.begin() + static_cast<ptrdiff_t>(first), table.end(), nullptr);
  const auto index = static_cast<uint32_t>(place - table.begin());
  (place == table.end() ? table.emplace_back() : *place) = object;
  return index;
}

bool out_of_descriptors() {
  return now() < this_process()->no_descriptors_until;
}

// A device's file. The reset page is had through a second one.
class DeviceFile : public File {
 public:
  explicit DeviceFile(Life& life) : life_(life) {}

  int write(const void* data, size_t) override {
    gap(*life_.nic, Call::kCommand);
    if (life_.removed) return EIO;
    if (life_.nic->resetting()) return EAGAIN;
    auto* response =
        load<uint64_t*>(static_cast<const std::byte*>(data) + sizeof(ib_uverbs_cmd_hdr));
    response[0] = Kernel::open(std::make_shared<File>());
    const Page page = life_.nic->fabric.options.page;
    if (page != Page::kNone) response[page == Page::kProposal ? 5 : 7] = getpagesize();
    return 0;
  }

  int map(off_t offset, void*& address) override {
    gap(*life_.nic, Call::kQuery);
    if (life_.removed || owner->dead) return EIO;
    if (life_.nic->resetting() && life_.nic->fabric.options.revokes_early) return EPERM;
    if (offset != getpagesize()) return EINVAL;
    address = &life_.page;
    gap(*life_.nic, Call::kQuery);
    return 0;
  }

 private:
  Life& life_;
};

// By its file's name, so an old list can lead to the device's successor.
Life* find_life(const char* file) {
  for (Device* device : this_process()->host.devices) {
    const bool there = device->stage != Stage::kRemoved && !this_process()->dead;
    if (there && std::strcmp(device->life().dev_name, file) == 0) return &device->life();
  }
  return nullptr;
}

// Returns whether it reaches the NIC.
bool doorbell(const Object& queue) {
  Context& context = *queue.home;
  Device& device = device_of(queue);
  gap(device, Call::kDoorbell);
  context.late_doorbells += context.life->page_changed;
  SIM_REQUIRE(
      context.late_doorbells <= kLateDoorbells + static_cast<int>(context.process->threads.size()),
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

int post_send(ibv_qp* handle, ibv_send_wr* wanted, ibv_send_wr**) {
  Qp& qp = use<Qp>(handle);
  const bool rings = doorbell(qp);
  if (post_fails(qp.device())) return ENOMEM;
  SIM_REQUIRE(qp.posted - qp.freed < qp.cap.max_send_wr, "a send queue overflows");
  SIM_REQUIRE(wanted->num_sge <= static_cast<int>(qp.cap.max_send_sge), "too many segments");
  Request& request =
      qp.sends.emplace_back(Request{wanted->wr_id, wanted->opcode, wanted->send_flags, qp.send_psn,
                                    0, wanted->wr.rdma.remote_addr, wanted->wr.rdma.rkey});
  ++qp.posted;
  qp.send_psn = (qp.send_psn + 1) & 0xffffff;
  for (const ibv_sge& part : std::span(wanted->sg_list, wanted->num_sge)) {
    if ((request.flags & IBV_SEND_INLINE) == 0) {
      request.segments[request.count++] = part;
    } else {
      SIM_REQUIRE(request.length + part.length <= request.inlined.size(), "too much inline data");
      std::memcpy(&request.inlined[request.length], reinterpret_cast<void*>(part.addr),
                  part.length);
    }
    request.length += part.length;
  }
  if (scheduler().tracing()) trace_post(qp, request, *wanted);
  if (!rings) {
    mark<"sim: a doorbell is lost">();
  } else if (qp.state == IBV_QPS_ERR) {
    qp.halt(!qp.frozen && !qp.device().resetting());
  } else {
    qp.ring_doorbell();
  }
  return 0;
}

int post_receives(const Object& queue, Receives& receives, const ibv_recv_wr* wanted) {
  const bool rings = doorbell(queue);
  if (post_fails(device_of(queue))) return ENOMEM;
  for (; wanted && rings; wanted = wanted->next) {
    SIM_REQUIRE(receives.posted.size() < receives.depth, "a receive queue overflows");
    receives.posted.push_back({wanted->wr_id, *wanted->sg_list});
  }
  return 0;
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
    entries[0] = {
        .wr_id = dice().below(64), .status = IBV_WC_WR_FLUSH_ERR, .qp_num = Device::kFirstQp};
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
  qp.far_device = far == device.fabric.devices.end() ? nullptr : far->second;
  qp.far_number = wanted.dest_qp_num;
  qp.receive_psn = wanted.rq_psn;
  qp.gid_slot = wanted.ah_attr.grh.sgid_index;
  SIM_TRACE("connects QP %u to %s QP %u", qp.qp_num,
            qp.far_device ? qp.far_device->name.c_str() : "nobody's", qp.far_number);
  return 0;
}

}  // namespace
}  // namespace sim

using namespace sim;  // What follows is libibverbs' own names.

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

int __real_open(const char* path, int flags, mode_t mode);
int __wrap_open(const char* path, int flags, mode_t mode) {
  if (!this_process()) return __real_open(path, flags, mode);
  Life* life = find_life(std::strrchr(path, '/') + 1);
  if (life && !out_of_descriptors()) return Kernel::open(std::make_shared<DeviceFile>(*life));
  errno = life ? EMFILE : ENOENT;
  return -1;
}

ibv_device** ibv_get_device_list(int*) {
  if (!this_process()) return refuse<ibv_device*>(ENOSYS);
  const std::vector<Device*>& devices = this_process()->host.devices;
  auto* list = new ibv_device* [devices.size() + 1] {};
  size_t count = 0;
  for (Device* device : devices) {
    if (device->stage != Stage::kRemoved) list[count++] = &device->life();
  }
  ++this_process()->verbs_objects;
  return list;
}

void ibv_free_device_list(ibv_device** list) {
  --this_process()->verbs_objects;
  delete[] list;
}

__be64 ibv_get_device_guid(ibv_device* listed) {
  return static_cast<Life*>(listed)->nic->guid;
}

ibv_context* ibv_open_device(ibv_device* listed) {
  Device& device = *static_cast<Life*>(listed)->nic;
  gap(device, Call::kCommand);
  if (device.stage == Stage::kRemoved) {
    scheduler().sleep(std::min<Duration>(5s, device.stage_ends - now() + dice().spread(1us, 10ms)));
  }
  Life* life = find_life(listed->dev_name);
  if (!life) return refuse<ibv_context>(ENOENT);
  if (out_of_descriptors()) return refuse<ibv_context>(EMFILE);
  if (device.stage > Stage::kSick) return refuse<ibv_context>(EAGAIN);
  if (life != listed) mark<"sim: an old list opens the new device">();
  auto& context = device.fabric.make<Context>();
  context.home = &context;
  context.life = life;
  context.process = this_process();
  context.device = life;
  context.async = std::make_shared<EventFile<AsyncEvent>>();
  context.async_fd = Kernel::open(context.async);
  context.cmd_fd = Kernel::open(std::make_shared<DeviceFile>(*life));
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = req_notify_cq;
  context.ops.post_send = post_send;
  context.ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* wanted, ibv_recv_wr**) {
    return post_receives(use<Qp>(qp), use<Qp>(qp).own_receives, wanted);
  };
  context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* wanted, ibv_recv_wr**) {
    return post_receives(use<Srq>(srq), use<Srq>(srq).receives, wanted);
  };
  life->contexts.push_back(&context);
  ++context.process->verbs_objects;
  return &context;
}

int ibv_close_device(ibv_context* handle) {
  auto& context = use<Context>(handle);
  destroy(context, nullptr);
  std::erase(context.life->contexts, &context);
  Kernel::close(context.async_fd);
  Kernel::close(context.cmd_fd);
  return 0;
}

int ibv_query_device(ibv_context* handle, ibv_device_attr* limits) {
  const auto& context = use<Context>(handle);
  gap(device_of(context), Call::kQuery);
  if (context.disassociated()) return EIO;
  const Options& options = device_of(context).fabric.options;
  *limits = {.vendor_id = 0x19e5,
             .vendor_part_id = 0xa228,
             .max_qp_wr = options.queue_depth,
             .max_sge = 4,
             .max_sge_rd = options.read_segments,
             .max_cqe = options.completions,
             .max_qp_rd_atom = 16,
             .max_qp_init_rd_atom = 16,
             .max_srq = options.shared_depth != 0,
             .max_srq_wr = options.shared_depth,
             .phys_port_cnt = 1};
  return 0;
}

int(ibv_query_port)(ibv_context* handle, uint8_t, _compat_ibv_port_attr* result) {
  const auto& context = use<Context>(handle);
  gap(device_of(context), Call::kQuery);
  if (context.disassociated()) return EIO;
  *reinterpret_cast<ibv_port_attr*>(result) = {
      .state = device_of(context).port_active() ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
      .active_mtu = IBV_MTU_4096,
      .gid_tbl_len = Device::kGidSlots,
      .max_msg_sz = 1 << 30,
      .link_layer = IBV_LINK_LAYER_ETHERNET};
  return 0;
}

int _ibv_query_gid_ex(ibv_context* handle, uint32_t, uint32_t slot, ibv_gid_entry* entry, uint32_t,
                      size_t) {
  const auto& context = use<Context>(handle);
  if (context.disassociated()) return EIO;
  if (slot != 0 && !device_of(context).has_gid_at(static_cast<int>(slot))) return ENODATA;
  *entry = {.gid = {.raw = {0xfe, 0x80}}, .gid_type = IBV_GID_TYPE_ROCE_V2};
  if (slot != 0) entry->gid = load<ibv_gid>(device_of(context).gid.data());
  return 0;
}

int ibv_query_pkey(ibv_context*, uint8_t, int, __be16*) {
  return EINVAL;
}

int ibv_get_async_event(ibv_context* handle, ibv_async_event* event) {
  auto& context = use<Context>(handle);
  std::vector<AsyncEvent>& events = context.async->events;
  std::erase_if(events, [](const AsyncEvent& old) { return old.about && old.about->destroyed; });
  errno = EAGAIN;
  if (events.empty()) return -1;
  *event = events.front().event;
  events.erase(events.begin());
  SIM_TRACE("reads %s", ibv_event_type_str(event->event_type));
  return 0;
}

void ibv_ack_async_event(ibv_async_event*) {}

ibv_pd* ibv_alloc_pd(ibv_context* handle) {
  auto& context = use<Context>(handle);
  const int error = fallible_command(context);
  return error > 0 ? refuse<Pd>(error) : &create<Pd>(context, context);
}

int ibv_dealloc_pd(ibv_pd* handle) {
  Pd& pd = use<Pd>(handle);
  destroy(pd, pd.home);
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* handle, void* address, size_t length, uint64_t, unsigned access) {
  Pd& pd = use<Pd>(handle);
  Process& process = *pd.home->process;
  const int error = fallible_command(pd);
  SIM_REQUIRE(!pd.destroyed, "a domain is destroyed while memory is being registered in it");
  SIM_REQUIRE((access & IBV_ACCESS_RELAXED_ORDERING) == 0, "relaxed ordering is enabled");
  if (error > 0) return refuse<Mr>(error);
  if (process.has_hole(address, length)) return refuse<Mr>(EFAULT);
  if (process.pinned + length > process.pin_limit) return refuse<Mr>(ENOMEM);
  Mr& mr = create<Mr>(*pd.home, pd);
  mr.pd = &pd;
  mr.addr = address;
  mr.length = length;
  mr.access = access;
  mr.lkey = mr.rkey = enrol(pd.home->life->mrs, 1, error == 0 ? &mr : nullptr) << 8;
  process.pinned += length;
  SIM_TRACE("registers %zu bytes as key %#x", length, mr.rkey);
  return &mr;
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, 0, access);
}

int ibv_dereg_mr(ibv_mr* handle) {
  Mr& mr = use<Mr>(handle);
  const int result = command(mr);
  Mr*& slot = mr.home->life->mrs[mr.lkey >> 8];
  if (result == 0 && slot == &mr) slot = nullptr;
  SIM_TRACE("deregisters key %#x", mr.rkey);
  mr.home->process->pinned -= mr.length;
  destroy(mr, static_cast<Pd*>(mr.pd));
  return 0;
}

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
  file.events.erase(file.events.begin());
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
  Qp& qp = create<Qp>(*pd.home, pd);
  qp.qp_context = wanted->qp_context;
  qp.pd = &pd;
  qp.send_cq = wanted->send_cq;
  qp.recv_cq = wanted->recv_cq;
  qp.srq = wanted->srq;
  qp.cap = wanted->cap;
  qp.own_receives.depth = wanted->cap.max_recv_wr;
  qp.qp_num = enrol(pd.home->life->qps, Device::kFirstQp, &qp);
  ++use<Cq>(qp.send_cq).users;
  ++use<Cq>(qp.recv_cq).users;
  if (qp.srq) ++use<Srq>(qp.srq).users;
  SIM_TRACE("creates QP %u", qp.qp_num);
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
  const int result = command(qp);
  if (result == 0 && qp.far_device && qp.device().failing_destroys != 0) {
    --qp.device().failing_destroys;
    return EBUSY;
  }
  if (result == 0) {
    qp.last_gasp();
    qp.device().remove(qp);
  } else if (qp.live()) {
    mark<"sim: a destroy reports success and does nothing">();
  }
  SIM_TRACE("destroys QP %u%s", qp.qp_num, qp.live() ? ", to no effect" : "");
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    std::erase_if(use<Cq>(cq).ring, [&](const Completion& old) { return old.qp == &qp; });
    --use<Cq>(cq).users;
  }
  if (qp.srq) --use<Srq>(qp.srq).users;
  destroy(qp, static_cast<Pd*>(qp.pd));
  return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
