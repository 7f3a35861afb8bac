// The receiving half of the transport. It runs on whichever thread sends.
#pragma once

#include <cstdint>

#include "nic/request.hpp"

namespace hns_emu {

struct Reply {
  enum class Kind { kAck, kNak, kNotReady, kSilence, kCut } kind;
  Status error;        // of a NAK
  uint8_t rnr_timer;   // of "not ready"
  uint64_t responder;  // of an ACK: the connection that gave it
};

/// How much of a request reaches the responder. Only a fault departs from the defaults.
struct Delivery {
  /// The last stage in which the responder's device still takes it.
  Stage until = Stage::kUp;
  /// If set, only so many bytes are placed, and the request does not finish.
  uint32_t cut = kNone;
  /// Whether a receive request that it fills gets a CQE.
  bool report = true;
  /// Whether data that it fetches gets back to the requester.
  bool answered = true;
};

/// Executes `request` at its destination. `local` is the requester's memory.
Reply respond(const Request& request, uint32_t psn, const Buffer& local, Delivery delivery = {});

/// Whether a failing destination that expects `psn` would acknowledge a SEND or WRITE while it
/// holds `held_receives` messages that still need a receive request. Changes nothing.
bool would_acknowledge(const Request& request, uint32_t psn, uint32_t held_receives);

}  // namespace hns_emu
