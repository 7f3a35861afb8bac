#include "nic/lifetime.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nic/dma.hpp"
#include "nic/events.hpp"
#include "nic/receive_queue.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

constexpr pid_t kNobody = -1;

/// Stage D empties the directories, and their numbers then belong to the device's next life.
bool is_listed(const Object& object) {
  return stage_of(object) != Stage::kGone;
}

// `stop` ends all use of an object by the NIC, and may wait for that.

void stop(Object&) {}

void stop(Qp& qp) {
  halt(qp);
}

void stop(Region& region) {
  {
    const std::lock_guard lock(fabric().tables);
    if (is_listed(region)) device_of(region).key_indexes.hide(region.key_index);
  }
  wait_for_accesses(region);
}

void stop(Cq& cq) {
  // A plain system call, since UCX and Open MPI hook madvise.
  syscall(SYS_madvise, &fabric().blocks[cq.first_block], ring_blocks(cq) * Fabric::kBlockSize,
          MADV_REMOVE);
}

void stop(EventFile& file) {
  const std::lock_guard lock(file.lock);
  file.serial = 0;
}

// `give_back` returns what an object holds besides its slot, under the table lock.

void give_back(Object&) {}

void give_back(Qp& qp) {
  if (is_listed(qp)) device_of(qp).qp_numbers.remove(qp.number);
}

void give_back(Region& region) {
  if (is_listed(region)) device_of(region).key_indexes.remove(region.key_index);
}

void give_back(Cq& cq) {
  fabric().free_blocks.give_back(cq.first_block, ring_blocks(cq));
}

template <class T>
void release(T& object) {
  stop(object);
  const std::lock_guard lock(fabric().tables);
  object.life = Life::kFree;
  object.serial = 0;
  give_back(object);
  pool_of<T>().give_back(object);
}

bool command_is_lost(const Object& object) {
  return loses_commands(stage_of(object));
}

/// Calls `visit` on each object that `matches`, users before what they use.
template <class Match, class Visit>
void for_each_object(Match matches, Visit visit) {
  const auto scan = [&](auto& pool) {
    for (auto& object : pool.slots()) {
      // Other processes reuse slots meanwhile: the serial shows that one object was looked at.
      const uint64_t serial = object.serial;
      if (object.life != Life::kFree && matches(object) && object.serial == serial) visit(object);
    }
  };
  Fabric& all = fabric();
  scan(all.qps);
  scan(all.srqs);
  scan(all.cqs);
  scan(all.regions);
  scan(all.address_handles);
  scan(all.domains);
  scan(all.files);
}

/// Keeps the supervisor's threads from freeing one object twice.
std::mutex reclaiming;

template <class Match>
void reclaim(Match matches) {
  const std::lock_guard lock(reclaiming);
  for_each_object(matches, [](auto& object) { release(object); });
}

}  // namespace

void halt(Qp& qp) {
  const Access sender(qp, qp.sender);
  const Access receiver(qp, qp.receiver);
  qp.connection = 0;
  qp.state = IBV_QPS_RESET;
}

uint32_t ring_blocks(const Cq& cq) {
  return (cq.depth * model().chip.cqe_size + Fabric::kBlockSize - 1) / Fabric::kBlockSize;
}

template <class T>
void destroy(T& object) {
  if (std::is_same_v<T, EventFile> || !command_is_lost(object)) return release(object);
  if constexpr (requires { object.queue.ring; }) detach_ring(object, object.queue);
  {
    const std::lock_guard lock(fabric().tables);
    if (command_is_lost(object)) {
      object.life = Life::kAbandoned;
      return;
    }
  }
  release(object);
}

template void destroy(Domain&);
template void destroy(AddressHandle&);
template void destroy(Region&);
template void destroy(Cq&);
template void destroy(Srq&);
template void destroy(Qp&);
template void destroy(EventFile&);

void close_file(File& file) {
  for_each_object(
      [serial = file.serial.load()](const Object& object) {
        return object.life == Life::kLive && object.owner.file == serial;
      },
      []<class T>(T& object) {
        // A completion channel outlives the file, and must not keep events of freed CQs.
        if constexpr (std::is_same_v<T, Cq>)
          withdraw_events(object.channel, object.channel_events_read);
        destroy(object);
      });
}

void reclaim_file(Ref file) {
  const File& known = fabric().files[file.slot];
  if (known.life != Life::kLive || known.serial != file.serial) return;
  reclaim([&](const Object& object) { return object.owner.file == file.serial; });
}

void reclaim_event_file(Ref file) {
  EventFile& known = fabric().event_files[file.slot];
  if (known.serial == file.serial) release(known);
}

void reclaim_process(pid_t pid) {
  drop_forbidden(pid);
  for (const File& file : fabric().files.slots()) {
    if (file.life != Life::kLive || file.owner.pid != pid || !file.is_inherited) continue;
    // Another process may get this id while the objects last.
    for_each_object([&](const Object& object) { return object.owner.file == file.serial; },
                    [](Object& object) { object.owner.pid = kNobody; });
  }
  reclaim([&](const Object& object) { return object.owner.pid == pid; });
  for (EventFile& file : fabric().event_files.slots()) {
    if (file.life == Life::kLive && file.owner.pid == pid) release(file);
  }
}

void reclaim_abandoned(uint32_t device) {
  reclaim([&](const Object& object) {
    return object.life == Life::kAbandoned && object.owner.device == device;
  });
}

}  // namespace hns_emu
