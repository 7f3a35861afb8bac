// What keeps a pause short, and stops the doorbells at its start.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "scene.hpp"

namespace cases {
namespace {

constexpr int kRegions = 200;
constexpr size_t kChunk = size_t{2} << 20;

// With a page between each two, so that each has a pin of its own.
struct ManyRegions {
  explicit ManyRegions(const Node& node) {
    for (int i = 0; i < kRegions; ++i) regions.emplace_back(node, &bytes[i * 3 * page], 1);
  }

  const size_t page = getpagesize();
  Bytes bytes = Bytes(page * 3 * kRegions);
  std::list<Memory> regions;
};

// The module learns that the old device has gone only when the new one is there.
Tap notice_late() {
  return {"ibv_query_device", kNear, [](const Call&) {
            hns_emu::await_calm();
            return kPass;
          }};
}

// The verbs of a reset that the module notices late, up to its first post afterwards.
std::vector<std::string> record_pause(Scene& scene) {
  scene.strand();
  const Tap late = notice_late();
  std::vector<std::string> calls;
  bool reopened = false;
  bool posted = false;
  Tap record("ibv_", kNear, [&](const Call& call) {
    reopened = reopened || call.name == "ibv_alloc_pd";
    posted = posted || (reopened && call.name == "ibv_post_send");
    if (!posted) calls.emplace_back(call.name);
    return kPass;
  });
  reset(kNear);
  scene.batch.finish(scene.both);
  record.end();
  return calls;
}

CASE(old_regions_wait_for_the_first_message) {
  Scene scene;
  const ManyRegions many(scene.near);
  const std::vector<std::string> calls = record_pause(scene);
  const auto reopening = std::ranges::find(calls, "ibv_open_device");
  require(reopening != calls.end() && std::count(reopening, calls.end(), "ibv_dereg_mr") == 0,
          "nothing is deregistered between reopening and the first message");
  require(std::ranges::count(calls, "ibv_dereg_mr") < kRegions / 10, "and little before that");
  await(scene.both, "the old device is closed afterwards",
        [] { return census(kNear).contexts == 1; });
}

// Buffers go back to the program as the queues do, and this NIC may not have stopped.
CASE(nothing_waits_after_a_time_out) {
  setenv("UCX_REBOUND_RECOVERY_TIMEOUT", "2s", 1);
  setenv("UCX_REBOUND_FAILURE", "warn", 1);
  Node near;
  Node far(kOnFar);
  Batch(near, far).run({&near, &far});
  const ManyRegions many(near);
  std::atomic<int64_t> registered_at_release = -1;
  const Tap release("ibv_destroy_cq", kNear, [&](const Call&) {
    if (registered_at_release < 0) {
      registered_at_release = static_cast<int64_t>(registered_bytes(kNear));
    }
    return kPass;
  });
  const Tap no_proof("ibv_query_device", kNear,
                     [&](const Call&) { return release.seen() == 0 ? kWithhold : kPass; });
  reset(kNear);
  await({&near, &far}, "the device is closed", [&] { return release.seen() != 0; });
  require(logged("closing a device") == 1 && registered_at_release == 0,
          "every region is deregistered first");
}

// Holds the sweep back, by keeping the outage from ending.
struct Unswept {
  Unswept() {
    reset(kNear);
    await(scene.both, "the device is reopened", [this] { return no_link.struck() != 0; });
    require(census(kNear).contexts == 2, "the old device is still open");
  }

  Scene scene;
  ManyRegions many{scene.near};
  const Tap late = notice_late();
  Tap no_link{"ibv_modify_qp to INIT", kNear, EBUSY};
};

// Fork protection counts the registrations of each address.
CASE(old_region_goes_with_its_memory) {
  Unswept unswept;
  const Tap freed("ibv_dereg_mr", kNear);
  unswept.many.regions.pop_back();
  // A cache lets go of the pin when it sees the memory go, and is next used.
  const size_t page = unswept.many.page;
  uint8_t* last = &unswept.many.bytes[(kRegions - 1) * 3 * page];
  require(madvise(last - reinterpret_cast<uintptr_t>(last) % page, page, MADV_DONTNEED) == 0,
          "the memory is given back");
  const Memory next(unswept.scene.near, last + page, 1);
  require(freed.seen() == 1, "its registration does not wait for the sweep");
}

CASE(second_reset_finishes_the_sweep) {
  Unswept unswept;
  const ManyRegions more(unswept.scene.near);
  const Tap reopened("ibv_create_cq", kNear);
  reset(kNear);
  await(unswept.scene.both, "the device is reopened again", [&] { return reopened.seen() != 0; });
  require(census(kNear).contexts == 2, "only one old device is kept");
  unswept.no_link.end();
  unswept.scene.batch.run(unswept.scene.both);
}

// The emulator fails a process that exits with a device of an earlier epoch open.
CASE(exit_finishes_the_sweep) {
  Unswept unswept;
  unswept.no_link.end();
  await(unswept.scene.both, "the outage ends", [] { return !outages().ongoing(); });
  std::exit(0);
}

CASE(receives_start_few_and_deepen) {
  Scene scene;
  require(registered_bytes(kFar) < 2 * kChunk, "a quiet interface pins one chunk");
  for (int i = 0; i < 1000; ++i) send(scene.both, scene.batch.endpoint(), Bytes(8000));
  check(flush(scene.both, scene.batch.endpoint()));
  await(scene.both, "a busy one posts more", [] { return registered_bytes(kFar) >= 2 * kChunk; });

  const Tap pins("ibv_reg_mr", kFar);
  int pins_at_connect = -1;
  size_t receives_at_connect = 0;
  Tap connect("ibv_modify_qp to RTR", kFar, [&](const Call&) {
    if (pins_at_connect >= 0) return kPass;
    pins_at_connect = pins.seen();
    receives_at_connect = take_receives().checked;
    return kPass;
  });
  const Tap epochs("ibv_alloc_pd", kFar, [](const Call&) {
    take_receives();
    return kPass;
  });
  reset(kFar);
  await(scene.both, "the link is made again", [&] { return connect.seen() != 0; });
  connect.end();
  require(pins_at_connect == 1 && receives_at_connect < 200,
          "after a reset the first link waits for one pin and a few receives");
  scene.batch.run(scene.both);
}

// After a reset, `verb` fails until the module listens to the kernel. Its last failure is overtaken
// by `fault`, whose end the kernel announces.
void retry_on_news(const char* verb, const char* fault) {
  Scene scene;
  enum class Phase : uint8_t { kHealthy, kFailing, kListening, kAnnounced, kRetried };
  std::atomic phase = Phase::kHealthy;
  int sleeps = 0;
  Tap calls("", kNear, [&](const Call& call) {
    if (phase == Phase::kFailing && call.name == "bind") phase = Phase::kListening;
    sleeps += phase == Phase::kAnnounced && call.name == kTimerExpires;
    if (call.name != verb) return kPass;
    if (phase >= Phase::kAnnounced) {
      phase = Phase::kRetried;
      return kPass;
    }
    if (phase == Phase::kHealthy) phase = Phase::kFailing;
    if (phase == Phase::kListening) {
      hns_emu::strike(fault, kNear, 8);
      hns_emu::await_calm();
      phase = Phase::kAnnounced;
    }
    return EBUSY;
  });
  reset(kNear);
  await({}, "it is tried again", [&] { return phase == Phase::kRetried; });
  calls.end();
  require(sleeps == 0, "the retry does not wait for its timer");
  scene.batch.run(scene.both);
}

CASE(device_is_found_when_announced) {
  retry_on_news("ibv_get_device_list", "reset");
}

CASE(port_is_found_when_announced) {
  retry_on_news("ibv_query_port", "port-flap");
}

// Each doorbell of a round in turn is the last before the page changes. No event tells of it.
CASE(doorbells_stop_with_the_page) {
  Scene scene;
  const Tap no_event(kAsyncEvent, kNear, kWithhold);
  int late = 0;
  int resets = 0;
  for (bool struck = true; struck; resets += struck) {
    int rung = 0;
    bool reopened = false;
    Tap doorbells("ibv_", kNear, [&](const Call& call) {
      reopened = reopened || call.name == "ibv_alloc_pd";
      const bool rings = call.name.starts_with("ibv_post_") || call.name == "ibv_req_notify_cq";
      if (!rings || reopened || call.chained || rung++ < resets) return kPass;
      if (rung == resets + 1) {
        reset(kNear);
        hns_emu::await_calm();
      } else {
        ++late;
      }
      return kPass;
    });
    scene.batch.start(4);
    scene.near.arm();
    scene.batch.finish(scene.both);
    doorbells.end();
    struck = rung > resets;
    scene.batch.run(scene.both);
  }
  std::printf("doorbells after the page changed: %d\n", late);
  require(resets >= 4 && late == 0, "no doorbell follows the one that was under way");
}

}  // namespace
}  // namespace cases
