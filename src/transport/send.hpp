#pragma once

#include "transport/channel.hpp"
#include "transport/interface.hpp"

// The fast path into a channel, inline so that a message in a burst costs little but its copy.
namespace rebound::transport {

bool Channel::accepts(Sender& sender, protocol::Cargo cargo) {
  if (ended_) [[unlikely]] {
    fail(sender, failure_);
  }
  return sender.failure.fault == Fault::kNone && log_.has_room(cargo);
}

// A frame has one sender, so that a failed endpoint's frames can be emptied alone.
bool Channel::joins_open_frame(uint64_t sender, protocol::Cargo cargo, size_t length) const {
  return open_ && open_->sender == sender && open_->cargo == cargo && length <= kPackLimit &&
         open_->length + protocol::packed_size(length) <= protocol::kMaxBody;
}

std::byte* Channel::append(protocol::Kind kind, size_t length, const protocol::Range& range) {
  std::byte* at = open_->body() + open_->length;
  open_->length += protocol::packed_size(length);
  log_.add_operation(*open_, range);
  return protocol::begin_record(at, kind, length);
}

template <class Fill>
bool Channel::send(Sender& sender, protocol::Kind kind, size_t length, const protocol::Range& range,
                   Fill fill) {
  const protocol::Cargo cargo = protocol::cargo_of(kind);
  const size_t payload = cargo == protocol::Cargo::kStores ? range.end - range.begin : length;
  if (!joins_open_frame(sender.id, cargo, length)) {
    if (!accepts(sender, cargo)) return false;
    if (!share_frame(sender, cargo, length)) {
      Buffer& buffer = interface_.buffers_.take();
      buffer.length = static_cast<uint32_t>(length);
      fill(buffer.body());
      send_alone(sender, buffer, kind, range);
      interface_.bytes_sent_.add(payload);
      return true;
    }
  }
  fill(append(kind, length, range));
  interface_.bytes_sent_.add(payload);
  return true;
}

Buffer* Channel::reserve(Sender& sender, protocol::Cargo cargo) {
  return accepts(sender, cargo) ? &interface_.buffers_.take() : nullptr;
}

}  // namespace rebound::transport
