// Turns the program's operations into log entries.
#include <cstring>

#include "transport/send.hpp"

namespace rebound::transport {

using protocol::Cargo;
using protocol::Kind;
using protocol::Range;
using protocol::Target;

namespace {

size_t total_length(const Transfer& transfer) {
  size_t length = 0;
  for (size_t i = 0; i < transfer.count; ++i) length += transfer.segments[i].length;
  return length;
}

// Moves the transfer's last `length` bytes to `tail`.
void cut_tail(Transfer& transfer, std::byte* tail, size_t length) {
  while (length != 0) {
    Segment& last = transfer.segments[transfer.count - 1];
    const size_t part = std::min(length, last.length);
    length -= part;
    last.length -= part;
    std::memcpy(tail + length, last.address + last.length, part);
    if (last.length == 0) --transfer.count;
  }
}

}  // namespace

void Channel::attach(Sender& sender) {
  sender.id = ++interface_.last_sender_;
  senders_.push_back(sender);
}

void Channel::detach(Sender& sender) {
  protocol::List<Sender, Attached>::remove(sender);
  protocol::List<Sender, Failing>::remove(sender);
  // With one reference in the table and one in the caller, recovery has never seen it.
  if (!wanted_ && !ended_ && weak_from_this().use_count() == 2) interface_.forget(*this);
}

bool Channel::has_room(Sender& sender) {
  return accepts(sender, Cargo::kMessages) && fetch_count_ < kFetchLimit;
}

// What cannot leave at once loses nothing by sharing a frame.
bool Channel::should_pack(size_t length) {
  if (open_) close_frame(true);
  if (length > kPackLimit) return false;
  if (!confirmed_ || !log_.all_posted()) return true;
  bursting_ = pacer_.should_pack(interface_.polls());
  return bursting_;
}

bool Channel::share_frame(Sender& sender, Cargo cargo, size_t length) {
  if (!should_pack(length)) return false;
  open_frame(sender.id, cargo);
  sender.last_frame = open_->number;
  return true;
}

void Channel::log_frame(Buffer& buffer, uint64_t sender, Cargo cargo) {
  buffer.sender = sender;
  log_.add_frame(buffer, cargo);
}

void Channel::open_frame(uint64_t sender, Cargo cargo) {
  Buffer& buffer = interface_.buffers_.take();
  buffer.kind = protocol::packed_kind(cargo);
  buffer.length = 0;
  log_frame(buffer, sender, cargo);
  open_ = &buffer;
  interface_.due_.push_back_once(*this);
  interface_.note_traffic(*this);
  if (!wanted_) pump();
}

void Channel::close_frame(bool full) {
  open_ = nullptr;
  if (!std::exchange(bursting_, false)) return;
  pump();
  pacer_.sent_packed(full);
}

void Channel::send_alone(Sender& sender, Buffer& buffer, Kind kind, const Range& range) {
  buffer.kind = kind;
  log_frame(buffer, sender.id, protocol::cargo_of(kind));
  log_.add_operation(buffer, range);
  sender.last_frame = buffer.number;
  pump();
  pacer_.sent_alone();
  interface_.note_traffic(*this);
}

void Channel::submit(Sender& sender, Buffer& buffer, Kind kind, const Range& range) {
  const Cargo cargo = protocol::cargo_of(kind);
  const size_t length = buffer.length;
  interface_.bytes_sent_.add(cargo == Cargo::kStores ? range.end - range.begin : length);
  if (!joins_open_frame(sender.id, cargo, length) && !share_frame(sender, cargo, length)) {
    return send_alone(sender, buffer, kind, range);
  }
  std::memcpy(append(kind, length, range), buffer.body(), length);
  interface_.buffers_.give(buffer);
}

// Programs wait for the end of a put, so the CPU stores it, once; that also retires the WRITE.
bool Channel::put(Sender& sender, Transfer& transfer, uint64_t address) {
  Buffer* tail = reserve(sender, Cargo::kStores);
  if (!tail) return false;
  close_frame(true);
  const size_t length = total_length(transfer);
  const size_t tail_length = std::min(length, protocol::kPutTail);
  const Target target{transfer.key.region, address + length - tail_length};
  std::memcpy(tail->body(), &target, sizeof target);
  cut_tail(transfer, tail->body() + sizeof target, tail_length);
  tail->length = static_cast<uint32_t>(sizeof target + tail_length);

  transfer.sender = sender.id;
  log_.add_write(transfer, transfer.count != 0 ? Range{address, target.address} : Range{});
  log_.want_ack(transfer.number);
  send_alone(sender, *tail, Kind::kPut, {target.address, address + length});
  interface_.bytes_sent_.add(length);
  return true;
}

bool Channel::get(Sender& sender, Transfer& transfer, uint64_t address, size_t bounced_length) {
  if (!accepts(sender, Cargo::kStores)) return false;
  if (bounced_length != 0) {
    transfer.bounce = &interface_.buffers_.take();
    transfer.bounce->length = static_cast<uint32_t>(bounced_length);
  }
  close_frame(true);
  const size_t length = total_length(transfer) + bounced_length;
  transfer.sender = sender.id;
  log_.add_read(transfer, {address, address + length});
  pump();
  interface_.note_traffic(*this);
  interface_.bytes_sent_.add(length);
  return true;
}

bool Channel::atomic(Sender& sender, protocol::Atomic atomic, const Target& target,
                     const std::array<uint64_t, 2>& operands, Transfer* fetch) {
  if (fetch && fetch_count_ >= kFetchLimit) return false;
  const Range range{target.address, target.address + atomic.width()};
  const bool sent = send(sender, atomic.kind(), sizeof target + atomic.operand_bytes(), range,
                         [&](std::byte* to) {
                           std::memcpy(to, &target, sizeof target);
                           std::memcpy(to + sizeof target, operands.data(), atomic.operand_bytes());
                         });
  if (!sent || !fetch) return sent;
  fetch->type = protocol::Entry::Type::kFrame;
  fetch->sender = sender.id;
  fetch->number = log_.frames();
  fetch->index = log_.entries().back()->operations - 1;
  fetches_.push_back(*fetch);
  ++fetch_count_;
  return true;
}

void Channel::reply(const protocol::Reply& reply) {
  if (!joins_open_frame(0, Cargo::kReplies, sizeof reply)) {
    close_frame(true);
    open_frame(0, Cargo::kReplies);
  }
  std::memcpy(append(Kind::kReply, sizeof reply, {}), &reply, sizeof reply);
}

void Channel::hurry(uint64_t frame) {
  if (ended_) return;
  log_.want_ack(frame);
  close_frame(false);
  pump();
}

// An empty frame of stores needs no credit and does nothing, but must be acked.
void Channel::send_nothing(uint64_t sender) {
  if (log_.empty()) open_frame(sender, Cargo::kStores);
  hurry(log_.frames());
}

void Channel::check(Sender& sender) {
  if (!accepts(sender, Cargo::kStores)) return;
  send_nothing(sender.id);
  sender.last_frame = log_.frames();
}

}  // namespace rebound::transport
