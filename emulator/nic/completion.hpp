// Completion queues: writing CQEs and arming.
#pragma once

#include <cstdint>

#include "nic/objects.hpp"

namespace hns_emu {

/// Status codes of a CQE.
enum class Status : uint8_t {
  kSuccess = 0x00,
  kLocalLength = 0x01,
  kLocalOperation = 0x02,
  kLocalProtection = 0x04,
  kFlushed = 0x05,
  kRemoteInvalidRequest = 0x12,
  kRemoteAccess = 0x13,
  kRemoteOperation = 0x14,
  kRetriesExceeded = 0x15,
  kNotReadyRetriesExceeded = 0x16,
};

struct Completion {
  bool is_receive;
  Status status;
  uint16_t index;  // of the request in its queue
  uint8_t opcode;
  bool solicited;
  uint32_t length;
  uint32_t immediate;
  uint32_t source_qp;
  Network network;
};

/// Writes a CQE to the QP's send or receive CQ. From stage B on nothing is written.
void complete(const Qp& qp, const Completion& completion);

/// Asks for an event. `consumed` is the doorbell's consumer index, modulo twice the depth.
void arm(Cq& cq, Arming arming, uint32_t consumed);

/// Raises CQ_ERR. No CQE is written afterwards, and the QPs go on as if one were.
void break_cq(Cq& cq);

/// Whether the owner has polled every CQE.
bool is_drained(Cq& cq);

/// The provider is about to delete the QP's CQEs, and will not update its record doorbell for that.
void expect_cleaning(const Qp& qp);

}  // namespace hns_emu
