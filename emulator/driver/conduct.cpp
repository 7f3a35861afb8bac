#include "driver/conduct.hpp"

#include <cstdlib>

#include "driver/usage.hpp"
#include "nic/fabric.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

/// A thread can be held up for any time between reading the page and ringing, and one reading may
/// cover a few doorbells. So lateness is counted, and never timed.
constexpr uint32_t kDoorbellsInGoodFaith = 4;

// For each device, the number of epochs up to the last in which this process did so.
std::atomic<uint32_t> mapped_pages[kMaxDevices];
std::atomic<uint32_t> used_epochs[kMaxDevices];

/// The kernel frees all that a process holds when it ends, so only a context that it has outlived
/// for good counts. A process that fails, or is killed, had no chance to tidy up.
void watch_exit(int status, void*) {
  if (status != 0 || detail::mapped_fabric == nullptr) return;
  for (const File& file : fabric().files.slots()) {
    if (file.life != Life::kLive || file.owner.pid != own_pid() || !file.has_context ||
        file.is_closed || file.owner.epoch + 1 >= used_epochs[file.owner.device]) {
      continue;
    }
    offend(Offence::kLeak, own_pid(),
           "never closed a context from epoch %u of hns_%u, though it went on to epoch %u",
           file.owner.epoch, file.owner.device, used_epochs[file.owner.device] - 1);
  }
}

/// Unlike those of atexit, this handler runs after the destructors of every library.
[[gnu::constructor]] void register_exit_watcher() {
  on_exit(watch_exit, nullptr);
}

}  // namespace

void note_reset_page(const File& file) {
  mapped_pages[file.owner.device] = file.owner.epoch + 1;
}

void watch_late_doorbell(const Object& object) {
  const uint32_t device = object.owner.device;
  const uint32_t epoch = object.owner.epoch;
  if (mapped_pages[device] <= epoch || !page_has_changed(object)) return;
  if (model().flavor.page.is_freed && stage_of(object) == Stage::kGone) return;

  thread_local struct {
    uint32_t epoch;
    uint32_t count;
  } late[kMaxDevices];
  if (late[device].epoch != epoch) late[device] = {epoch, 0};
  if (++late[device].count != kDoorbellsInGoodFaith + 1) return;
  offend(Offence::kDoorbell, own_pid(),
         "rang %u doorbells on one thread after the reset page of hns_%u had changed",
         late[device].count, device);
}

void note_use(const File& file) {
  used_epochs[file.owner.device] = file.owner.epoch + 1;
}

void watch_close(const File& file) {
  const Usage left = count_objects({.file = file.serial});
  if (left == Usage{.contexts = left.contexts}) return;
  offend(Offence::kLeak, own_pid(),
         "closed a context of hns_%u with objects alive: %zu PD, %zu MR, %zu AH, %zu CQ, %zu SRQ, "
         "%zu QP, %zu completion channel",
         file.owner.device, left.domains, left.regions, left.address_handles, left.cqs, left.srqs,
         left.qps, left.channels);
}

}  // namespace hns_emu
