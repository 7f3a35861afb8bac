// Access to the memory of any process, and the key checks that guard it.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "nic/objects.hpp"

namespace hns_emu {

/// Ranges of one process's memory, taken as a single run of bytes.
class Buffer {
 public:
  explicit Buffer(pid_t pid) : pid_(pid) {}
  /// Memory of the calling process.
  Buffer(const void* data, size_t size);
  /// At most `size` bytes of `whole`, from `offset` on.
  Buffer(const Buffer& whole, size_t offset, size_t size);

  /// Joins the range to the last one if they touch.
  void append(uint64_t address, size_t size);
  void assign(const void* data, size_t size);

  pid_t pid() const { return pid_; }
  size_t size() const { return size_; }
  std::span<const iovec> ranges() const { return {ranges_, count_}; }

 private:
  pid_t pid_;
  size_t size_ = 0;
  size_t count_ = 0;
  iovec ranges_[kMaxSges];
};

/// Copies until either buffer ends. Fails only if a process is gone. Memory that was unmapped while
/// registered ends the copy without an error, as a NIC would go on using the orphaned pages.
bool copy(const Buffer& from, const Buffer& to);

/// Reads a ring or a record doorbell of `object`'s owner.
bool read_ring(const Object& object, uint64_t address, void* data, size_t size);

/// Holds one side of a QP. Regions that it resolves cannot be deregistered until it ends.
class Access {
 public:
  Access(Qp& qp, Side& side) : qp_(qp), side_(side), lock_(side.lock) {}
  Access(Qp& qp, Side& side, std::try_to_lock_t tag)
      : qp_(qp), side_(side), lock_(side.lock, tag) {}
  ~Access() {
    if (lock_) side_.pinned_keys.store(0, std::memory_order_release);
  }

  explicit operator bool() const { return lock_.owns_lock(); }
  Qp& qp() const { return qp_; }

  /// Appends the memory that `sges` name, if keys, domain, rights and bounds all agree.
  bool resolve(std::span<const Sge> sges, uint32_t domain, uint32_t rights, pid_t poster,
               Buffer& buffer);

 private:
  bool resolve(const Sge& sge, uint32_t domain, uint32_t rights, Buffer& buffer);

  Qp& qp_;
  Side& side_;
  std::unique_lock<Mutex> lock_;
};

/// Waits for every access that found `region` before its key was hidden.
void wait_for_accesses(const Region& region);

/// Waits for every access on a device that began before its stage last changed.
void wait_for_accesses(uint32_t device);

}  // namespace hns_emu
