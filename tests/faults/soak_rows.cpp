// Faults without end, after which a process must hold no more than it did early on.
#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "../sanitize/heap.hpp"
#include "rows.hpp"

namespace fault_test {
namespace {

constexpr int kCheckpoints = 10;

struct Figure {
  const char* name;
  long Usage::*value;
  long slack;
};

// A rank's receives take three chunks of buffers, and its credits allow four more. Like regions,
// which fit another, those are pinned on first use after each reset. So two ranks may differ by
// this many from one time to another.
constexpr long kChunks = 2 * 4 + 1;
constexpr long kChunkKib = 2048;
constexpr long kChunkHeapKib = 40;

constexpr std::array kFigures{Figure{"descriptors", &Usage::descriptors, 0},
                              Figure{"threads", &Usage::threads, 0},
                              Figure{"objects", &Usage::verbs_objects, kChunks},
                              Figure{"pinned KiB", &Usage::pinned_kib, (kChunks * kChunkKib)},
                              Figure{"heap KiB", &Usage::heap_kib, (kChunks * kChunkHeapKib)},
                              Figure{"mapped KiB", &Usage::mapped_kib, (kChunks * kChunkKib)}};

long status_field(const std::string& name) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != name;) {
  }
  long value = 0;
  require(static_cast<bool>(status >> value), "the kernel gives no " + name);
  return value;
}

long objects_in(const hns_emu::Usage& verbs) {
  return static_cast<long>(verbs.contexts + verbs.channels + verbs.domains + verbs.regions +
                           verbs.cqs + verbs.srqs + verbs.qps);
}

// The device that is not in use may be resetting, or have given its queues up. So of two devices,
// the one that holds more stands for both, and their descriptors count only as objects.
Usage usage_of(const Devices& own) {
  if (own.spare.empty() || !hns_emu::present()) return own_usage();
  const auto look = [&] {
    return std::array{hns_emu::usage(number_of(own.home)), hns_emu::usage(number_of(own.spare))};
  };
  for (;;) {
    const std::array held = look();
    Usage usage = own_usage();
    if (held != look()) continue;
    usage.verbs_objects = usage.pinned_kib = 0;
    for (const hns_emu::Usage& one : held) {
      usage.descriptors -= static_cast<long>(2 * one.contexts + one.channels);
      usage.verbs_objects = std::max(usage.verbs_objects, objects_in(one));
      usage.pinned_kib = std::max(usage.pinned_kib, static_cast<long>(one.pinned_bytes / 1024));
    }
    return usage;
  }
}

Usage usage_between_outages(const Rank& rank) {
  Usage usage{};
  sleep_until({}, [&] {
    const int paused = outages().paused;
    if (outages().ongoing()) return false;
    usage = usage_of(devices_of(rank.index));
    return outages().paused == paused;
  });
  return usage;
}

// A leak that the slack would hide still rises at every checkpoint.
bool is_flat(const std::vector<Usage>& usage, const Figure& figure) {
  const bool always_rises =
      std::ranges::adjacent_find(usage, std::greater_equal(), figure.value) == usage.end();
  return usage.back().*figure.value <= usage.front().*figure.value + figure.slack &&
         !(always_rises && usage.size() == kCheckpoints);
}

// Checks every byte so far, and prints what the ranks hold together. That is the median of a few
// samples, since a handshake may be under way during one.
Usage checkpoint(Job& job, int faults) {
  // The rig cannot say what each device holds, so the spare gets time to give its queues up.
  if (!hns_emu::present() && !devices_of(0).spare.empty()) std::this_thread::sleep_for(3s);
  std::array<Usage, 5> samples{};
  for (Usage& sum : samples) {
    job.settle();
    for (const int rank : job.ranks()) {
      const Usage one = job[rank].ask([](Rank& self) { return usage_between_outages(self); });
      for (const Figure& figure : kFigures) sum.*figure.value += one.*figure.value;
    }
    job.flow();
  }
  Usage median{};
  std::printf("%12d", faults);
  for (const Figure& figure : kFigures) {
    std::ranges::sort(samples, {}, figure.value);
    median.*figure.value = samples[samples.size() / 2].*figure.value;
    std::printf(" %12ld", median.*figure.value);
  }
  std::printf("\n");
  std::fflush(stdout);
  return median;
}

// `reach` returns once there have been so many faults.
void soak(int count, const std::function<void(Job&, int faults)>& reach) {
  Job job;
  job.start();
  std::printf("%12s", "faults");
  for (const Figure& figure : kFigures) std::printf(" %12s", figure.name);
  std::printf("\n");

  const int checkpoints = std::clamp(count / 20, 2, kCheckpoints);
  std::vector<Usage> usage;
  for (int i = 1; i <= checkpoints; ++i) {
    reach(job, count * i / checkpoints);
    usage.push_back(checkpoint(job, count * i / checkpoints));
  }
  for (const Figure& figure : kFigures) {
    require(is_flat(usage, figure), std::string("this is not flat: ") + figure.name);
  }

  for (const int rank : job.ranks()) {
    const Status status = job.status(rank);
    const Lane& lane = job.lanes()[rank][1 - rank];
    std::printf("rank %d: %d recoveries, %ld operations replayed, %lu messages, %lu transfers\n",
                rank, status.resumed, status.replayed, lane.accepted.load(), lane.completed.load());
  }
  job.end();
}

// Each reset finds traffic flowing, and is followed by more.
void resets_in_a_row(int count) {
  int resets = 0;
  soak(count, [&](Job& job, int goal) {
    for (; resets < goal; ++resets) job.survive("reset", 10, 1);
  });
}

// Each round is a move away and one back, under traffic. The ranks take turns.
void moves_in_a_row(int count) {
  set("FAILBACK_DELAY", "0");
  int moves = 0;
  soak(count, [&](Job& job, int goal) {
    for (; moves < goal; moves += 2) {
      const int rank = moves / 2 % 2;
      // Transfers wait for the end of a reset, so that cannot be held.
      if (moves / 4 % 3 == 2) {
        job.survive("reset", 30, 1);
        job.await_return(0);
        job.await_return(1);
      }
      job.drive_away(rank, "port-flap", kHeld);
      job.await_traffic();
      release();
      job.await_return(rank);
    }
  });
}

// hns-emu draws all faults but the last, and does not wait for recovery between them. Its log is in
// the current folder.
void mixed_faults(int count, uint32_t last_ms) {
  std::ifstream log("faults.json");
  require(log.is_open(), "there is no faults.json");
  int faults = 0;
  const auto count_faults = [&] {
    log.clear();
    for (char byte = 0; log.get(byte);) faults += byte == '\n';
    return faults;
  };
  soak(count, [&](Job& job, int goal) {
    while (faults < std::min(goal, count - 1)) {
      job.await("a fault", [&, seen = faults] { return count_faults() > seen; });
      job.await_traffic();
    }
    if (goal < count) return;
    strike("reset", device_of(0), last_ms);
    await_calm();
    job.await_traffic();
  });
}

}  // namespace

Usage own_usage() {
  const struct mallinfo2 heap = mallinfo2();
  return {count_entries("/proc/self/fd"),
          status_field("Threads:"),
          objects_in(hns_emu::usage()),
          status_field("VmPin:"),
          static_cast<long>(heap_in_use() / 1024),
          is_sanitized()
              ? 0
              : status_field("VmData:") - static_cast<long>((heap.arena + heap.hblkhd) / 1024)};
}

Rows soak_rows() {
  return {{"resets-in-a-row", 60, resets_in_a_row},
          {"moves-in-a-row", 60, moves_in_a_row},
          {"mixed-faults", 100, [](int count) { mixed_faults(count, 100); }},
          {"mixed-faults-and-longest-reset", 100, [](int count) { mixed_faults(count, 210'000); }}};
}

}  // namespace fault_test
