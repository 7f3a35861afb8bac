// The driver's and the NIC's record of each verbs object. All of them live in shared memory, and
// refer to one another by pool slot.
//
// Locks are taken in this order: one QP's sender, one QP's receiver, a receive queue or a device's
// atomics, a CQ, the fabric's tables, an event file.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "nic/counts.hpp"
#include "nic/device.hpp"

namespace hns_emu {

/// Names an object that may have been freed since. Serial 0 names nothing.
struct Ref {
  uint32_t slot;
  uint64_t serial;
};

struct Owner {
  pid_t pid;
  uint32_t device;
  uint32_t epoch;
  uint64_t file;  // serial of the uverbs file
  Ref async_events;
};

enum class Life : uint8_t {
  kFree,
  kLive,
  kAbandoned,  // the program was told that it is destroyed, but the NIC was not
};

/// The memory that the driver pins for an object.
struct Pins {
  uint64_t pages;
  uint64_t records[2];  // addresses of record doorbells, whose pages are shared; or 0
};

struct Object {
  std::atomic<Life> life;
  std::atomic<uint64_t> serial;
  Owner owner;
  uint32_t domain;
  std::atomic<uint32_t> users;  // objects that depend on this one
  uint64_t user_handle;         // names the object in events
  uint32_t async_events_read;
  Pins pins;
};

struct Domain : Object {};
struct AddressHandle : Object {};

/// An open uverbs node.
struct File : Object {
  struct RecordPage {
    uint64_t page;
    int users;
  };

  uint32_t node;
  bool has_context;
  bool is_closed;  // by its owner
  /// A child may hold the descriptor too, so only the supervisor can see its last close.
  std::atomic<bool> is_inherited;
  uint64_t doorbell_page;  // address in the owner
  uint64_t pinned_pages;
  RecordPage record_pages[256];  // more than the records of all QPs and CQs fill
};

/// The queue behind an async or completion descriptor.
struct EventFile : Object {
  struct Event {
    uint64_t user_handle;
    uint32_t type;
    uint32_t counter;  // where in the fabric a read is counted; 0 for nowhere
  };
  static constexpr uint32_t kCapacity = 8192;

  Mutex lock;
  int fd;  // in the owner
  bool is_channel;
  bool readable;  // the socket holds its one byte
  bool hung_up;
  uint32_t count;
  Event queue[kCapacity];
};

struct Region : Object {
  uint32_t key_index;
  uint32_t access;
  uint64_t address;
  uint64_t iova;
  uint64_t length;
};

enum class Arming : uint8_t { kOff, kSolicited, kAny };

struct Cq : Object {
  uint32_t depth;
  uint32_t first_block;  // of its ring
  uint64_t record;       // address of the owner's consumer index
  Ref channel;
  uint32_t channel_events_read;

  Mutex lock;
  Tally completions;
  uint32_t produced;
  uint32_t consumed;  // at least
  Arming arming;
  bool failed;
};

/// A scatter-gather entry, laid out as in the rings.
struct Sge {
  uint32_t length;
  uint32_t key;
  uint64_t address;
};

/// A receive request that the NIC has taken off its queue.
struct Receive {
  bool taken;
  uint16_t index;
  uint32_t sge_count;
  Sge sges[kMaxSges];
};

/// A QP's own receive queue, or a shared one.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps writers on separate lines.
struct ReceiveQueue {
  struct Ring {
    uint64_t address;
    uint64_t order;  // address of an SRQ's ring of slot indexes; else 0
    uint32_t depth;
    uint32_t sges;  // in each slot
  };
  static constexpr uint32_t kCachedSges = 128;

  ReceiveCounts counts;
  std::atomic<uint16_t> head;  // as last rung
  std::byte gap[64];           // The owner writes `head`, and its peers the rest.

  Ring ring;
  Mutex lock;
  uint16_t next;
  // The ring is in another process, so requests are fetched several at a time.
  uint16_t cache_begin;
  uint16_t cache_end;
  uint16_t cached_slots[kCachedSges];
  Sge cache[kCachedSges];
};

struct Srq : Object {
  std::atomic<uint32_t> limit;
  std::atomic<bool> failed;
  ReceiveQueue queue;
};

/// One direction of a QP. Its lock is held for as long as it touches memory.
struct Side {
  Mutex lock;
  std::atomic<uint64_t> pinned_keys;  // one bit for each key index in use, modulo 64
};

struct Qp : Object {
  struct SendRing {
    uint64_t address;
    uint64_t extension;  // address of the ring of further SGEs and long inline data
    uint32_t depth;
    uint32_t extension_sges;
  };
  struct Attributes {
    ib_uverbs_qp_dest dest;
    uint32_t dest_qp_num;
    uint32_t qkey;
    uint32_t qp_access_flags;
    uint8_t path_mtu;
    uint8_t max_rd_atomic;
    uint8_t max_dest_rd_atomic;
    uint8_t min_rnr_timer;
    uint8_t timeout;
    uint8_t retry_cnt;
    uint8_t rnr_retry;
  };
  struct Retries {
    Time due;  // zero unless the next request is waiting to be sent again
    uint8_t timeouts;
    uint8_t not_ready;
  };

  /// What a fault of the wire has done to the requests from `send_next` on.
  struct Unanswered {
    uint64_t fault;      // its seed
    uint32_t tries;      // how many more requests reach the responder; the last is cut
    uint16_t counted;    // position of the first request that is not in the fault's report
    uint16_t landed;     // how many the responder has executed
    uint32_t psn;        // after those
    uint64_t responder;  // its connection
    bool has_read;
    bool has_atomic;  // The responder remembers only one result.
  };

  uint32_t number;
  bool is_datagram;
  bool signals_all;
  uint32_t send_cq;
  uint32_t receive_cq;
  uint32_t srq;  // or kNone
  ibv_qp_cap capacity;
  SendRing send_ring;
  uint64_t send_record;  // addresses of the owner's record doorbells
  uint64_t receive_record;

  // Changed under both locks, except that either side may enter the error state.
  Attributes attributes;
  uint32_t peer_epoch;           // of the far device, when this QP was connected
  uint64_t connection;           // differs after every return to RESET; 0 once destroyed
  ibv_qp_state commanded_state;  // as the driver knows it
  std::atomic<ibv_qp_state> state;
  std::atomic<bool> wants_flush;

  alignas(64) Side sender;
  std::atomic<uint16_t> send_head;  // as last rung
  std::atomic<uint16_t> lost_head;  // as last rung in vain
  uint16_t send_next;               // the oldest request without an acknowledgement
  uint32_t send_psn;
  Retries retries;
  Unanswered unanswered;
  SendCounts counts;

  alignas(64) Side receiver;
  uint32_t expected_psn;
  uint64_t last_fetched;  // by an atomic, for its duplicate
  bool reported_last_receive;
  Receive receive;  // stays with the QP until a whole message has filled it
  ReceiveQueue queue;
};

}  // namespace hns_emu
