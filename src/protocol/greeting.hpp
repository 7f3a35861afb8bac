#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "protocol/address.hpp"
#include "protocol/frame.hpp"
#include "protocol/standing.hpp"

namespace rebound::protocol {

// How much of the peer's stream one side has. Final for every link before the present one.
struct Counts {
  uint64_t received;
  uint64_t released;
  uint64_t refused;  // The frame after `received` names memory that it may not touch.
};

// One side of a link.
struct LinkEnd {
  PortAddress port;
  uint32_t epoch;
  uint32_t qp;
  uint32_t psn;
  uint32_t reads;  // RDMA READs that it serves at once.
};

struct Offer {
  uint64_t link;  // Rises with each rebuild. One side has at most one QP for each number.
  LinkEnd end;
  uint64_t connected;  // The QP is connected to the peer's of this number.
};

// One greeting goes each way on a control connection.
struct Greeting {
  enum class Type : uint32_t {
    kOffer,
    kWait,          // Alive, with no QP to offer yet. It calls back when it has one.
    kGoodbye,       // The interface has closed; the counts are final.
    kFailed,        // The channel has failed for good.
    kStranger,      // The token is not this interface's.
    kIncompatible,  // The caller needs a feature that this side lacks.
    // With kParks. The sender has no QP for `offer.link`, and its links below that have stopped.
    kParking,  // The last one is not fenced yet.
    kParked,   // It needs no new one.
    kQueued,   // It waits for a QP, and calls back when it has one.
    kShutOut,  // Likewise, but only another process can free one.
  };

  // Why the last link, or the channel, has gone.
  enum class Reason : uint32_t {
    kFault,
    kPlanned,  // It is no outage.
    kTimedOut,
    // With kParks. Both are planned.
    kUnfinished,  // None of the sender's work got done, so the next link should last longer.
    kMakingRoom,  // The hearer's QP is for another process on its host.
  };

  // Later releases append fields and add features. A peer lacking a required one is refused.
  struct Preamble {
    uint32_t magic = kMagic;
    uint32_t length = sizeof(Greeting);
    uint32_t features = kFeatures;
    uint32_t required = kRequired;
  };

  static constexpr uint32_t kMagic = 0x444e4252;
  static constexpr uint32_t kRequired = 1;
  static constexpr uint32_t kParks = 2;
  static constexpr uint32_t kMoves = 4;
  static constexpr uint32_t kFeatures = kRequired | kParks | kMoves;
  static constexpr size_t kMinLength = 176;  // Without kMoves.
  static constexpr size_t kMaxLength = 1024;

  Preamble preamble;
  Type type;
  Reason reason;
  uint64_t to_token;
  InterfaceAddress from;
  // With the two tokens, these name the channel. Each rises when its side starts a new channel;
  // `to_generation` is zero until it is known.
  uint64_t from_generation;
  uint64_t to_generation;
  Counts counts;
  Offer offer;
  Standing standing;  // With kMoves. Any word may then come before the fences that it names.

  bool names_link() const { return type == Type::kOffer || type >= Type::kParking; }
  Bytes bytes() const { return std::as_bytes(std::span(this, 1)); }
};
static_assert(sizeof(Greeting) == 544 && std::has_unique_object_representations_v<Greeting>);

enum class Unreadable : uint8_t { kIncomplete, kGarbage, kIncompatible };

// Reads a greeting from what a connection has delivered so far.
std::variant<Greeting, Unreadable> read_greeting(Bytes bytes);

}  // namespace rebound::protocol
