// Commands for protection domains, and the regions and address handles in them.
#include <rdma/hns-abi.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver/command.hpp"
#include "driver/conduct.hpp"
#include "driver/usage.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

constexpr uint32_t kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// Faults the pages in, as pinning would. Fails if some are unmapped or lack the permission.
bool populate(uint64_t address, uint64_t length, bool writable) {
  const uint64_t start = address - address % getpagesize();
  const uint64_t size = address - start + length;
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  // Plain system calls, since UCX and Open MPI hook madvise.
  if (syscall(SYS_madvise, start, size, advice) == 0) return true;
  const bool kernel_knows_advice = syscall(SYS_madvise, start, 0, advice) == 0;
  return !kernel_knows_advice && syscall(SYS_msync, start, size, MS_ASYNC) == 0;
}

/// Destroys an object whose command holds nothing but its handle.
template <class T>
int destroy_by_handle(const Command& command) {
  T* object = command.find<T>(command.read<uint32_t>());
  return object != nullptr ? destroy_unused(command.file, *object) : EINVAL;
}

}  // namespace

int allocate_domain(const Command& command) {
  const Domain* domain = create<Domain>(command.file.owner, kNone, [](Domain&) { return true; });
  if (domain == nullptr) return errno;
  note_use(command.file);
  command.write_both(ib_uverbs_alloc_pd_resp{slot_of(*domain)},
                     hns_roce_ib_alloc_pd_resp{slot_of(*domain)});
  return 0;
}

int free_domain(const Command& command) {
  return destroy_by_handle<Domain>(command);
}

int register_region(const Command& command) {
  const auto& request = command.read<ib_uverbs_reg_mr>();
  const bool writable = (request.access_flags & IBV_ACCESS_LOCAL_WRITE) != 0;
  if (command.find<Domain>(request.pd_handle) == nullptr || request.length == 0 ||
      request.start + request.length < request.start ||
      (request.start - request.hca_va) % getpagesize() != 0 ||
      ((request.access_flags & kRemoteChanges) != 0 && !writable)) {
    return EINVAL;
  }
  if ((request.access_flags & IBV_ACCESS_ON_DEMAND) != 0) return EOPNOTSUPP;
  Charge charge(command.file, {pages_in(request.start, request.length)});
  if (charge.error() != 0) return charge.error();
  if (!populate(request.start, request.length, writable)) return EFAULT;

  Region* region = create<Region>(command.file.owner, request.pd_handle, [&](Region& fresh) {
    fresh.access = request.access_flags;
    fresh.address = request.start;
    fresh.iova = request.hca_va;
    fresh.length = command.skipped ? 0 : request.length;
    fresh.key_index = device_of(fresh).key_indexes.add(slot_of(fresh));
    if (fresh.key_index != kNone) remember_key(fresh, request.length);
    return fresh.key_index != kNone;
  });
  if (region == nullptr) return errno;
  charge.hand_to(*region);
  const uint32_t key = region->key_index << kKeyShift;
  command.write(ib_uverbs_reg_mr_resp{slot_of(*region), key, key});
  return 0;
}

int deregister_region(const Command& command) {
  return destroy_by_handle<Region>(command);
}

int create_address_handle(const Command& command) {
  const auto request = command.read<ib_uverbs_create_ah>();
  const ib_uverbs_ah_attr& route = request.attr;
  if (command.find<Domain>(request.pd_handle) == nullptr ||
      !is_valid_route(command.file, route.is_global != 0, route.port_num, route.grh.sgid_index)) {
    return EINVAL;
  }
  const AddressHandle* handle = create<AddressHandle>(command.file.owner, request.pd_handle,
                                                      [](AddressHandle&) { return true; });
  if (handle == nullptr) return errno;
  command.write(ib_uverbs_create_ah_resp{slot_of(*handle)});
  return 0;
}

int destroy_address_handle(const Command& command) {
  return destroy_by_handle<AddressHandle>(command);
}

}  // namespace hns_emu
