// Send requests, decoded from the WQEs that the provider builds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nic/completion.hpp"
#include "nic/dma.hpp"

namespace hns_emu {

/// Opcodes of a WQE, and of its CQE.
enum class Opcode : uint8_t {
  kSend = 0,
  kSendWithImmediate = 2,
  kWrite = 3,
  kWriteWithImmediate = 4,
  kRead = 5,
  kCompareAndSwap = 6,
  kFetchAndAdd = 7,
};

/// The two ends of a connected QP.
Endpoint own_end(const Qp& qp);
Endpoint peer_of(const Qp& qp);

struct Request {
  /// What the watchers know of the sender, though no packet says it.
  struct Origin {
    pid_t pid;
    uint32_t epoch;
    uint32_t peer_epoch;
  };

  Origin origin;
  Status defect;  // kSuccess unless the WQE is malformed
  Opcode opcode;
  bool signalled;
  bool solicited;
  bool fenced;
  bool is_inline;
  bool is_datagram;
  uint32_t length;
  uint32_t immediate;
  Endpoint source;
  Endpoint destination;
  uint32_t packets;      // how many sequence numbers it takes
  uint8_t path_mtu;      // of a connection
  uint32_t queue_key;    // of a datagram
  Sge remote;            // of a WRITE, READ or atomic
  uint64_t swap_or_add;  // of an atomic
  uint64_t compare;
  uint64_t executed_by;  // the responder's connection, if this is a duplicate; else 0
  uint32_t sge_count;
  union {
    Sge sges[kMaxSges];
    std::byte data[kMaxInline];
  };

  bool is_send() const { return opcode == Opcode::kSend || opcode == Opcode::kSendWithImmediate; }
  bool is_atomic() const {
    return opcode == Opcode::kCompareAndSwap || opcode == Opcode::kFetchAndAdd;
  }
  /// Whether data comes back to the requester.
  bool fetches() const { return opcode == Opcode::kRead || is_atomic(); }
  bool needs_receive() const { return is_send() || opcode == Opcode::kWriteWithImmediate; }
};

/// Reads the request at `position` of the send queue. Fails if its process is gone.
bool fetch_request(const Qp& qp, uint16_t position, Request& request);

/// Finds the requester's own memory: what is sent, or where the answer goes. What is sent
/// counts as read from then on.
Status resolve_local(Access& sender, const Request& request, Buffer& local);

inline constexpr uint32_t kPsnMask = 0xffffff;

inline uint32_t psn_after(uint32_t psn, const Request& request) {
  return (psn + request.packets) & kPsnMask;
}

}  // namespace hns_emu
