#pragma once

#include <array>
#include <memory>
#include <string>

#include "protocol/address.hpp"
#include "protocol/log.hpp"
#include "transport/link.hpp"
#include "transport/regions.hpp"

namespace rebound::transport {

enum class Fault : uint8_t {
  kNone,
  kCancelled,
  kPeerLeft,  // It closed, or died.
  kTimedOut,
  kRefused,  // The peer's memory, or this side's, may not be used so.
  kBroken,   // Out of resources, or the peer breaks the protocol.
};

struct Failure {
  Fault fault = Fault::kNone;
  std::string cause;
};

struct Attached;
struct Failing;

// What a channel knows of one of the endpoints that share it.
struct Sender : protocol::Hook<Attached>, protocol::Hook<Failing> {
  protocol::InterfaceAddress far{};
  std::shared_ptr<Channel> channel;  // Null while neither side has spoken.
  uint64_t id = 0;
  uint64_t last_frame = 0;
  Failure failure;  // Once set, nothing more is accepted.
};

struct Segment {
  Region* region;
  std::byte* address;
  size_t length;
};

// An operation that the program waits for: a zero-copy put, a get or a fetching atomic. The caller
// owns it, and lends it to the channel until it comes out of Interface::take_finished().
// Its own hook holds it among those that the NIC has, the fetches, or the finished.
struct Transfer : protocol::Entry, protocol::Hook<Transfer> {
  std::array<Segment, kMaxSegments> segments;
  size_t count = 0;
  Buffer* bounce = nullptr;  // Where a get without segments lands.
  protocol::Key key{};
  uint64_t ticket = 0;        // While the NIC may touch its memory.
  uint64_t first_ticket = 0;  // A get can take several work requests; `ticket` is the last.
  uint32_t index = 0;         // A fetch's place in its frame.
  uint64_t value = 0;         // What it fetched.
  Fault fault = Fault::kNone;
};

using TransferList = protocol::List<Transfer>;

}  // namespace rebound::transport
