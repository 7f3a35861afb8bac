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
  sender.channel = shared_from_this();
  sender.id = ++interface_.last_sender_;
  senders_.push_back(sender);
}

bool Channel::has_room(Sender& sender) {
  return accepts(sender, Cargo::kMessages) && fetch_count_ < kFetchLimit;
}

void Channel::open_frame(uint64_t sender, Cargo cargo) {
  Buffer& buffer = interface_.buffers_.take();
  buffer.kind = protocol::packed_kind(cargo);
  buffer.length = 0;
  log_frame(buffer, sender, cargo);
  open_ = &buffer;
  tails_cover_ = 0;
  interface_.due_.push_back_once(*this);
  interface_.note_traffic(*this);
  if (!wanted_) pump();
}

void Channel::end_burst(bool full) {
  const uint32_t operations = std::exchange(open_, nullptr)->operations;
  if (!std::exchange(bursting_, false)) return;
  interface_.pacer_.send_packed(run_, operations, full, [this] { pump(); });
}

// Programs wait for the end of a put, so the CPU stores it, once; that also retires the WRITE.
// Behind another put the WRITEs go at once, and their tails follow in one frame.
bool Channel::put(Sender& sender, Transfer& transfer, uint64_t address) {
  if (!accepts(sender, Cargo::kStores)) return false;
  const size_t length = total_length(transfer);
  const Range range{address, address + length};
  const auto tail = static_cast<uint8_t>(std::min(length, protocol::kPutTail));
  const size_t record = sizeof(Target) + tail;
  const protocol::Log::Write plan = log_.plan_write(range, tail);
  const bool shared = (joins_open_frame(sender.id, Cargo::kStores, record) &&
                       tails_cover_ < kTailsLimit && log_.may_share(*open_, plan)) ||
                      share_frame(sender, Cargo::kStores, record, !acked(last_tail_));
  Buffer* alone = shared ? nullptr : &interface_.buffers_.take();

  transfer.sender = sender.id;
  log_.add_write(transfer, plan, open_);
  log_.want_ack(last_tail_ = transfer.number);
  std::byte* body = shared ? append(Kind::kPut, record, {}) : alone->body();
  const Target target{transfer.key.region, range.end - tail};
  std::memcpy(body, &target, sizeof target);
  cut_tail(transfer, body + sizeof target, tail);
  if (shared) {
    tails_cover_ += length;
    pump();
    Pacer<>::packed_tail(run_);
  } else {
    alone->length = static_cast<uint32_t>(record);
    send_alone(sender, *alone, Kind::kPut, {});
  }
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

void Channel::await_reply(Sender& sender, Transfer& fetch) {
  fetch.type = protocol::Entry::Type::kFrame;
  fetch.sender = sender.id;
  fetch.number = log_.frames();
  fetch.index = log_.entries().back()->operations - 1;
  fetches_.push_back(fetch);
  ++fetch_count_;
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
  log_.await(frame);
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
