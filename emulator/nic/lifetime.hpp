// Creating and destroying objects.
#pragma once

#include <cerrno>
#include <mutex>

#include "nic/fabric.hpp"

namespace hns_emu {

/// Takes a slot and has `fill` set it up, under the table lock. `fill` returns false if it runs out
/// of something. Returns null and sets errno on failure.
template <class T, class Fill>
T* create(const Owner& owner, uint32_t domain, Fill fill) {
  const std::lock_guard lock(fabric().tables);
  if (fabric().devices[owner.device].stage(owner.epoch) == Stage::kGone) {
    errno = EIO;
    return nullptr;
  }
  if (T* object = pool_of<T>().take()) {
    object->owner = owner;
    object->domain = domain;
    object->users = 0;
    object->pins = {};
    object->async_events_read = 0;
    object->serial = ++fabric().last_serial;
    if (fill(*object)) {
      if (domain != kNone) ++fabric().domains[domain].users;
      object->life = Life::kLive;
      return object;
    }
    pool_of<T>().give_back(*object);
  }
  errno = ENOMEM;
  return nullptr;
}

/// The blocks of the fabric that a CQ's ring takes.
uint32_t ring_blocks(const Cq& cq);

/// Destroys an object for its owner. Afterwards the NIC no longer touches memory through it, except
/// in stages B and C: the command does not reach the NIC then, and the object is only abandoned.
template <class T>
void destroy(T& object);

/// Waits for a QP to let go of memory, and keeps it from doing anything more.
void halt(Qp& qp);

/// Destroys a uverbs file and all that was made through it, for its owner.
void close_file(File& file);

// The rest are for the supervisor. They take effect in every stage.

/// Frees a uverbs file and its objects, unless its owner has done so.
void reclaim_file(Ref file);
void reclaim_event_file(Ref file);
/// Leaves alone the files that a child may have inherited.
void reclaim_process(pid_t pid);
void reclaim_abandoned(uint32_t device);

}  // namespace hns_emu
