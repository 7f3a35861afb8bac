#pragma once

#include "transport/channel.hpp"
#include "transport/interface.hpp"

// The fast path into a channel. It is inline so that a message in a burst costs little but its
// copy, and a lone one makes no call but the provider's.
namespace rebound::transport {

inline uint32_t frame_size(const Buffer& frame) {
  return frame.length + uint32_t{sizeof(protocol::Header)};
}

bool Channel::accepts(Sender& sender, protocol::Cargo cargo) {
  if (ended_) [[unlikely]] {
    fail(sender, failure_);
  }
  return sender.failure.fault == Fault::kNone && log_.has_room(cargo);
}

// A frame has one sender, so that a failed endpoint's frames can be emptied alone.
bool Channel::joins_open_frame(uint64_t sender, protocol::Cargo cargo, size_t length) const {
  return open_ && open_->sender == sender && open_->cargo == cargo && length <= pack_limit(cargo) &&
         open_->length + protocol::packed_size(length) <= protocol::kMaxBody;
}

std::byte* Channel::append(protocol::Kind kind, size_t length, const protocol::Range& range) {
  std::byte* at = open_->body() + open_->length;
  open_->length += protocol::packed_size(length);
  log_.add_operation(*open_, protocol::cargo_of(kind), range);
  return protocol::begin_record(at, kind, length);
}

// What cannot leave at once loses nothing by sharing a frame.
bool Channel::share_frame(Sender& sender, protocol::Cargo cargo, size_t length, bool behind_put) {
  close_frame(true);
  if (length > pack_limit(cargo)) return false;
  const bool could_leave = confirmed_ && log_.all_posted();
  if (could_leave) [[likely]] {
    Pacer<>& pacer = interface_.pacer_;
    if (!(behind_put && pacer.should_pack_tail(run_, interface_.polls())) &&
        !pacer.should_pack(run_, interface_.polls()))
      return false;
  }
  open_frame(sender.id, cargo);
  bursting_ = could_leave;
  sender.last_frame = open_->number;
  return true;
}

void Channel::log_frame(Buffer& buffer, uint64_t sender, protocol::Cargo cargo) {
  buffer.sender = sender;
  log_.add_frame(buffer, cargo);
}

bool Channel::is_pinned_or_inline(const Buffer& frame) const {
  return link_->fits_inline(frame_size(frame)) || frame.pin->on(link_->pins()).ready();
}

bool Channel::is_ready(const Buffer& frame) const {
  return !frame.cancelled && is_pinned_or_inline(frame);
}

void Channel::post(ibv_send_wr& first) {
  if (!link_->post(first)) [[unlikely]] {
    on_post_refused();
  }
}

void Channel::post_frame(Buffer& frame, uint64_t number, bool wants_ack, ibv_send_wr* ahead) {
  const protocol::Header header = inbound_.header(frame.kind, number, wants_ack);
  const bool fits = link_->fits_inline(frame_size(frame));
  ibv_sge segment{reinterpret_cast<uintptr_t>(frame.frame), frame_size(frame),
                  fits ? 0 : frame.pin->on(link_->pins()).lkey()};
  ibv_send_wr request;
  link_->prepare(request, IBV_WR_SEND, {&segment, 1}, fits ? unsigned{IBV_SEND_INLINE} : 0);
  if (ahead) ahead->next = &request;
  std::memcpy(frame.frame, &header, sizeof header);
  post(ahead ? *ahead : request);
}

void Channel::post_next(Buffer& frame, ibv_send_wr* ahead) {
  log_.advance(frame);
  post_frame(frame, frame.number, log_.ask(), ahead);
}

// If nothing is in its way, it is posted first, and logged while it travels.
void Channel::send_alone(Sender& sender, Buffer& buffer, protocol::Kind kind,
                         const protocol::Range& range) {
  const protocol::Cargo cargo = protocol::cargo_of(kind);
  buffer.kind = kind;
  const bool at_once =
      confirmed_ && log_.is_clear() && is_pinned_or_inline(buffer) && link_->can_post();
  if (at_once) [[likely]] {
    post_frame(buffer, log_.frames() + 1, log_.next_frame_asks(), nullptr);
  }
  log_frame(buffer, sender.id, cargo);
  log_.add_operation(buffer, cargo, range);
  if (at_once) [[likely]] {
    log_.advance(buffer);
    log_.ask();
  } else {
    pump();
  }
  sender.last_frame = log_.frames();
  interface_.pacer_.sent_alone();
  interface_.note_traffic(*this);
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
      fill(buffer.body());
      buffer.length = static_cast<uint32_t>(length);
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

void Channel::submit(Sender& sender, Buffer& buffer, protocol::Kind kind,
                     const protocol::Range& range) {
  const protocol::Cargo cargo = protocol::cargo_of(kind);
  const size_t length = buffer.length;
  if (joins_open_frame(sender.id, cargo, length) || share_frame(sender, cargo, length)) {
    std::memcpy(append(kind, length, range), buffer.body(), length);
    interface_.buffers_.give(buffer);
  } else {
    send_alone(sender, buffer, kind, range);
  }
  interface_.bytes_sent_.add(cargo == protocol::Cargo::kStores ? range.end - range.begin : length);
}

bool Channel::atomic(Sender& sender, protocol::Atomic atomic, const protocol::Target& target,
                     const std::array<uint64_t, 2>& operands, Transfer* fetch) {
  if (fetch && fetch_count_ >= kFetchLimit) return false;
  const protocol::Range range{target.address, target.address + atomic.width()};
  const bool sent = send(
      sender, atomic.kind(), sizeof target + atomic.operand_bytes(), range, [&](std::byte* to) {
        std::memcpy(to, &target, sizeof target);
        protocol::copy(to + sizeof target, operands.data(), atomic.operand_bytes());
      });
  if (sent && fetch) await_reply(sender, *fetch);
  return sent;
}

}  // namespace rebound::transport
