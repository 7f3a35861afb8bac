// libibverbs and the device file, as far as the product uses them: devices and memory.
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "model/driver.hpp"

namespace sim {
namespace {

using Call = Fabric::Call;
using Page = Options::Page;
using Stage = Device::Stage;
using rebound::protocol::load;

// A device's file. The reset page is had through a second one.
class DeviceFile : public File {
 public:
  explicit DeviceFile(Life& life) : life_(life) { life.nic->files.push_back(this); }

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
  offer_queue_operations(context);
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
  const Limits& own = device_of(context).limits;
  *limits = {.vendor_id = 0x19e5,
             .vendor_part_id = 0xa228,
             .max_qp = own.qps + static_cast<int>(kFirstQp),  // With the reserved numbers.
             .max_qp_wr = own.queue_depth,
             .max_sge = 4,
             .max_sge_rd = own.read_segments,
             .max_cqe = own.completions,
             .max_qp_rd_atom = 16,
             .max_qp_init_rd_atom = 16,
             .max_srq = own.shared_depth != 0,
             .max_srq_wr = own.shared_depth,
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
  std::list<AsyncEvent>& events = context.async->events;
  while (!events.empty() && events.front().about && events.front().about->destroyed)
    events.pop_front();
  errno = EAGAIN;
  if (events.empty()) return -1;
  *event = events.front().event;
  events.pop_front();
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
  if (dice().one_in(4)) scheduler().sleep(dice().spread(100us, 2ms));  // Pinning takes time.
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
  mr.lkey = mr.rkey = pd.home->life->mrs.add(error == 0 ? &mr : nullptr) << 8;
  process.pinned += length;
  mr.home->pinned += length;
  SIM_TRACE("registers %zu bytes as key %#x", length, mr.rkey);
  return &mr;
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, 0, access);
}

int ibv_dereg_mr(ibv_mr* handle) {
  Mr& mr = use<Mr>(handle);
  const int result = command(mr);
  if (result == 0) mr.home->life->mrs.remove(mr.lkey >> 8, mr);
  SIM_TRACE("deregisters key %#x", mr.rkey);
  if (!mr.home->life->removed) {
    mr.home->process->pinned -= mr.length;
    mr.home->pinned -= mr.length;
  }
  destroy(mr, static_cast<Pd*>(mr.pd));
  return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
