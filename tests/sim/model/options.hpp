#pragma once

#include <cerrno>
#include <vector>

#include "model/scheduler.hpp"

namespace sim {

enum class Trouble : uint8_t {
  // These must be no more than a pause.
  kReset,
  kResetAll,
  kRename,  // A reset, after which the name and the GID's slot differ, and the GID comes late.
  kPortFlap,
  kFlapping,  // Many flaps in a row, under traffic.
  kPause,     // The operator's, in which the driver may be reloaded.
  kGidChange,
  kQpFatal,    // Destroying it may then fail for a while.
  kCqError,    // Or an SRQ's.
  kBlackhole,  // Between one pair of ports.
  kVerbsBusy,
  kPostFails,
  kNoDescriptors,
  kControlDown,
  // So must these, which last longer than a link may be silent.
  kSwallow,  // A QP does nothing more, and says nothing.
  kLull,     // No fault: every program computes, straight after a poll.
  kStop,     // A process is stopped, perhaps for longer than the time-out.
  // These end a process. Another may take its place.
  kKill,
  kClose,
  kExit,
  // These outlast the time-out. Some strike two devices.
  kGone,
  kStuck,
  kDeadPort,
  kDeadPath,  // Between one pair of ports.
  kLongPause,
  kCutOff,  // Neither packets nor calls reach a host.
  kNoLockedMemory,
};

// What a host's release of Rebound can do, each on top of the last.
enum class Release : uint8_t { kFirst, kParks, kMoves };

struct Limits {
  int qps = 1 << 20;  // For all processes together.
  int queue_depth = 128;
  int shared_depth = 512;  // Zero: no SRQ.
  int completions = 4096;
  int read_segments = 4;
};

// All that a run draws before it starts. Odds are "one in so many", and zero is never.
struct Options {
  // The kernel and the provider.
  enum class Page : uint8_t {
    kNone,
    kProposal,
    kOpenEuler,
    kFreed,  // Early openEuler: it reads as healthy again once the device is removed.
  };
  Page page = Page::kNone;
  bool revokes_early = true;  // Doorbells are lost from stage A, and the mmap probe says so.
  bool fatal_early = false;   // DEVICE_FATAL comes at stage A, while the NIC still runs.
  bool lies_early = false;    // Commands report false success from stage A.
  bool port_events = false;
  bool announces = true;         // Netlink tells of new devices, and of ports.
  uint32_t false_news_odds = 0;  // With each announcement.
  bool own_flushes = false;      // Once the page has changed, polls return made-up flush errors.

  Limits limits;    // Of every device, at first.
  int few_qps = 0;  // Unless zero, most devices have from 2 QPs up to so many.
  int no_qp_error = ENOSPC;

  // The wire.
  enum class Wiring : uint8_t {
    kFlat,
    kRouted,    // Each host's second NIC is in a second subnet, and so on.
    kIsolated,  // Likewise, and the subnets do not reach each other.
  };
  Wiring wiring = Wiring::kFlat;
  bool knows_subnets = true;
  bool has_gateway = false;     // A QP can be connected to a port that is out of reach.
  Duration latency = 2us;       // The most that a healthy NIC takes over one step.
  uint32_t stall_odds = 0;      // A step takes up to 5 ms instead.
  uint32_t ack_loss_odds = 0;   // The sender then reads its buffers again, and READs run again.
  uint32_t cut_odds = 0;        // A request stops at a random byte, and is sent again.
  uint32_t straggler_odds = 0;  // A copy of a packet arrives up to 100 ms late.
  uint32_t echo_odds = 0;  // A SEND is received twice. RC forbids that, but frames are numbered.
  uint8_t ack_timeout = 14;

  // The threads.
  uint32_t preemption_odds = 0;  // At each verb, whatever locks are held.

  // The control network. Its faults end with the others.
  bool control_over_nic = false;
  bool strangers = false;        // A call to a subnet that its host is not in is refused.
  uint32_t call_loss_odds = 0;   // For each leg of a call, so also after delivery.
  uint32_t call_delay_odds = 0;  // A leg takes up to 300 ms, and others overtake it.

  // The job.
  int hosts = 2;
  int processes = 2;
  bool crowded = false;    // The first program talks to many peers, and most fall idle.
  uint32_t most_nics = 1;  // In a host.
  Release last_release = Release::kMoves;  // Of the last host.
  Duration timeout = 40s;
  Duration failback_delay = 10s;
  Duration pace = 100us;     // The longest that a program rests between two actions.
  bool floods = false;       // Some bursts are long enough to use up credits and the log.
  uint32_t flush_odds = 16;  // After each operation.
  uint32_t misuse_odds = 0;  // For each action: a forbidden access, or a region removed in use.
  uint32_t cancel_odds = 0;  // For each action: an endpoint is closed with work outstanding.

  // Each strikes at a random time, doorbell or command, often while the last is being mended.
  std::vector<Trouble> troubles;
  Duration longest_outage = 20ms;
};

}  // namespace sim
