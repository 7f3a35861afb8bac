#include "nic/dma.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "nic/fabric.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

uint64_t pin_bit(uint32_t key_index) {
  return uint64_t{1} << (key_index % 64);
}

/// Even within one process the kernel copies, so that unmapped memory cannot crash the program.
bool transfer(decltype(process_vm_readv) call, const Buffer& own, const Buffer& other) {
  if (call(other.pid(), own.ranges().data(), own.ranges().size(), other.ranges().data(),
           other.ranges().size(), 0) >= 0) {
    return true;
  }
  if (errno != EPERM && errno != ENOSYS) return errno == EFAULT;
  std::fprintf(stderr,
               "hns-emu: cannot reach the memory of process %d: %s. All processes must belong to "
               "one user, and process_vm_writev must be allowed.\n",
               other.pid(), std::strerror(errno));
  std::abort();
}

bool copy_between_others(const Buffer& from, const Buffer& to) {
  std::byte staging[64 * 1024];
  const size_t total = std::min(from.size(), to.size());
  for (size_t done = 0; done < total; done += sizeof staging) {
    const Buffer part(staging, std::min(sizeof staging, total - done));
    // Whatever cannot be read must not arrive as bytes of some earlier message.
    std::memset(staging, 0, part.size());
    if (!transfer(process_vm_readv, part, Buffer(from, done, part.size())) ||
        !transfer(process_vm_writev, part, Buffer(to, done, part.size()))) {
      return false;
    }
  }
  return true;
}

}  // namespace

Buffer::Buffer(const void* data, size_t size) {
  assign(data, size);
}

Buffer::Buffer(const Buffer& whole, size_t offset, size_t size) : pid_(whole.pid_) {
  for (const iovec& range : whole.ranges()) {
    const size_t skipped = std::min(offset, range.iov_len);
    offset -= skipped;
    append(reinterpret_cast<uint64_t>(range.iov_base) + skipped,
           std::min(range.iov_len - skipped, size - size_));
  }
}

void Buffer::append(uint64_t address, size_t size) {
  if (size == 0) return;
  size_ += size;
  if (count_ > 0) {
    iovec& last = ranges_[count_ - 1];
    if (reinterpret_cast<uint64_t>(last.iov_base) + last.iov_len == address) {
      last.iov_len += size;
      return;
    }
  }
  ranges_[count_++] = {reinterpret_cast<void*>(address), size};
}

void Buffer::assign(const void* data, size_t size) {
  pid_ = own_pid();
  size_ = count_ = 0;
  append(reinterpret_cast<uint64_t>(data), size);
}

bool copy(const Buffer& from, const Buffer& to) {
  if (from.size() == 0 || to.size() == 0) return true;
  if (from.pid() == own_pid()) return transfer(process_vm_writev, from, to);
  if (to.pid() == own_pid()) return transfer(process_vm_readv, to, from);
  return copy_between_others(from, to);
}

bool read_ring(const Object& object, uint64_t address, void* data, size_t size) {
  if (object.owner.pid == own_pid()) {
    std::memcpy(data, reinterpret_cast<const void*>(address), size);
    return true;
  }
  const iovec own{data, size};
  const iovec other{reinterpret_cast<void*>(address), size};
  return process_vm_readv(object.owner.pid, &own, 1, &other, 1, 0) == static_cast<ssize_t>(size);
}

bool Access::resolve(std::span<const Sge> sges, uint32_t domain, uint32_t rights, pid_t poster,
                     Buffer& buffer) {
  for (const Sge& sge : sges) {
    if (sge.length == 0 || resolve(sge, domain, rights, buffer)) continue;
    watch_refused_key(qp_, sge, poster);
    return false;
  }
  return true;
}

bool Access::resolve(const Sge& sge, uint32_t domain, uint32_t rights, Buffer& buffer) {
  const uint32_t index = sge.key >> kKeyShift;
  // Pin, then look up: deregistration hides the key, then looks for pins.
  side_.pinned_keys |= pin_bit(index);
  const uint32_t slot = device_of(qp_).key_indexes.find(index);
  if (slot == kNone || sge.key != index << kKeyShift) return false;

  const Region& region = fabric().regions[slot];
  const uint64_t offset = sge.address - region.iova;
  if (region.domain != domain || (region.access & rights) != rights || offset > region.length ||
      sge.length > region.length - offset) {
    return false;
  }
  buffer.append(region.address + offset, sge.length);
  return true;
}

void wait_for_accesses(const Region& region) {
  for (Qp& qp : fabric().qps.slots()) {
    if (qp.owner.file != region.owner.file) continue;
    for (Side* side : {&qp.sender, &qp.receiver}) {
      if ((side->pinned_keys & pin_bit(region.key_index)) != 0) side->lock.wait_for_holder();
    }
  }
}

void wait_for_accesses(uint32_t device) {
  for (Qp& qp : fabric().qps.slots()) {
    if (qp.owner.device != device) continue;
    qp.sender.lock.wait_for_holder();
    qp.receiver.lock.wait_for_holder();
  }
}

}  // namespace hns_emu
