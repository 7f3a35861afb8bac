// Acts on frames as they arrive, on whichever thread polls.
#include "protocol/marks.hpp"
#include "transport/send.hpp"

namespace rebound::transport {

using protocol::Bytes;
using protocol::Cargo;
using protocol::Entry;
using protocol::Kind;

namespace {

Failure refusal(const protocol::KeyReply& reply) {
  if (reply.rkey == protocol::KeyReply::kOverLimit) {
    return {Fault::kBroken,
            "registering a region would pass the peer's locked-memory limit (ulimit -l)"};
  }
  mark<"a key names a region that is gone">();
  return {Fault::kRefused, "the peer does not have the region that a key names"};
}

}  // namespace

// It is here, and flat, so that a message goes from the CQ to the inbox in one call.
[[gnu::flatten]] void Interface::on_received(Queues& queues, std::span<const ibv_wc> completions) {
  for (const ibv_wc& completion : completions) {
    const Link* link = queues.find(completion.qp_num);
    Channel* channel = link ? link->channel() : nullptr;
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      on_receive_error(queues, completion, channel);
      continue;
    }
    Buffer& buffer = *reinterpret_cast<Buffer*>(completion.wr_id);
    __builtin_prefetch(buffer.frame);
    buffer.queue->complete(buffer);
    if (!channel) mark<"a frame arrives on a stopped link">();
    if (!channel || !channel->receive(buffer, completion.byte_len)) {
      buffers_.give_received(buffer);
    }
  }
}

bool Channel::receive(Buffer& buffer, size_t length) {
  if (length < sizeof(protocol::Header)) [[unlikely]] {
    break_link("a frame was too short");
    return false;
  }
  const auto header = protocol::load<protocol::Header>(buffer.frame);
  if (!acknowledge(protocol::widen(header.received, log_.acked()),
                   protocol::widen(header.released, log_.released()))) [[unlikely]] {
    break_link("a frame acknowledged what was never sent");
    return false;
  }
  if (!confirmed_) [[unlikely]] {
    on_first_frame();
  }
  if (header.wants_ack != 0) {
    inbound_.request_ack();
    interface_.demands_.add(1);
  }
  interface_.note_traffic(*this);

  buffer.kind = header.kind;
  buffer.length = static_cast<uint32_t>(length - sizeof header);
  const bool kept = take(buffer, header.number);
  if (inbound_.ack_due() || !log_.all_posted() || owns_receives_) {
    interface_.due_.push_back_once(*this);
  }
  return kept;
}

void Channel::on_first_frame() {
  mark<"a frame confirms its link">();
  confirm();
  interface_.notice(*this);
}

bool Channel::acknowledge(uint64_t received, uint64_t released) {
  if (received == log_.acked() && released == log_.released()) return true;
  if (!log_.plausible(received, released)) return false;
  log_.acknowledge(received, released, [this](Entry& entry) {
    if (entry.type == Entry::Type::kFrame) {
      interface_.buffers_.give(static_cast<Buffer&>(entry));
    } else if (auto& write = static_cast<Transfer&>(entry); write.ticket == 0) {
      finish(write);
    }
  });
  interface_.post_news();
  return true;
}

bool Channel::take(Buffer& frame, uint16_t number) {
  const Cargo cargo = protocol::cargo_of(frame.kind);
  if (cargo == Cargo::kControl) {
    take_control(frame);
    return false;
  }
  if (const auto arrival = inbound_.classify(number);
      arrival != protocol::Inbound::Arrival::kNext) {
    if (arrival == protocol::Inbound::Arrival::kGap) break_link("a frame went missing");
    return false;
  }
  run_.end();
  if (cargo == Cargo::kStores) {
    execute(frame);
  } else if (cargo == Cargo::kReplies) {
    take_replies(frame);
  } else if (!inbound_.within_credits()) {
    abandon(Fault::kBroken, "the peer sent more messages than it had credits for");
  } else {
    inbound_.accept(cargo);
    frame.channel = this;
    interface_.inbox_.push_back(frame);
    interface_.post_news();
    return true;
  }
  return false;
}

void Channel::take_control(const Buffer& frame) {
  if (frame.kind == Kind::kAck) {
    if (const auto receipt = protocol::parse<protocol::Receipt>(frame.bytes())) {
      inbound_.take(*receipt);
    }
    return;
  }
  interface_.due_.push_back_once(*this);
  const auto request = protocol::parse<protocol::KeyRequest>(frame.bytes());
  const auto reply = protocol::parse<protocol::KeyReply>(frame.bytes());
  if (frame.kind == Kind::kKeyRequest && request) {
    key_owed_ = request->region;
    interface_.demands_.add(1);
  } else if (frame.kind == Kind::kKeyReply && reply) {
    if (reply->region != key_asked_ || key_asked_ != key_needed_) return;
    key_asked_ = key_needed_ = 0;
    if (reply->granted != 0) {
      grant_for(reply->region) = *reply;
    } else if (Entry* next = log_.next();
               next && next->type != Entry::Type::kFrame &&
               static_cast<Transfer*>(next)->key.region == reply->region) {
      fail_from(*next, refusal(*reply));
    }
  } else {
    abandon(Fault::kBroken, "the peer sent a frame of an unknown kind");
  }
}

void Channel::take_replies(const Buffer& frame) {
  inbound_.accept(Cargo::kReplies);
  const bool sound = protocol::for_each_record(frame.kind, frame.bytes(), [this](Kind, Bytes body) {
    const auto reply = protocol::parse<protocol::Reply>(body);
    Transfer* fetch = fetches_.front();
    if (reply && fetch && reply->frame == static_cast<uint32_t>(fetch->number) &&
        reply->index == fetch->index) {
      fetch->value = reply->value;
      finish(*fetch);
    } else {
      mark<"a reply comes for a cancelled fetch">();
    }
    return reply.has_value();
  });
  if (!sound) abandon(Fault::kBroken, "the peer sent a malformed reply");
}

// All of the frame is checked before any of it is stored, since only whole frames are counted.
[[gnu::flatten]] void Channel::execute(const Buffer& frame) {
  if (log_.size() > 2 * protocol::Log::kLimit) {
    return abandon(Fault::kBroken, "the peer has too many fetches outstanding");
  }
  // A reply would flush the burst, whose header would then ack this frame half executed.
  if (bursting_) {
    mark<"a burst is posted before a store is executed">();
    close_frame(false);
  }
  if (!link_) return;

  const Regions::Access regions(interface_.device_.regions());
  const Region* region = nullptr;
  uint64_t id = 0;
  const auto permitted = [&](Kind kind, Bytes body) {
    const auto store = protocol::Store::parse(kind, body);
    if (!store) return false;
    if (store->target.region != id) region = regions.find(id = store->target.region);
    return region && region->allows(store->target.address, store->length(), store->is_atomic());
  };
  if (!protocol::for_each_record(frame.kind, frame.bytes(), permitted)) {
    mark<"a frame of stores is refused">();
    inbound_.refuse();
    return break_link("the peer tried to store outside its regions");
  }

  inbound_.accept(Cargo::kStores);
  interface_.demands_.add(1);
  protocol::Reply result{static_cast<uint32_t>(inbound_.received()), 0, 0};
  try {
    protocol::for_each_record(frame.kind, frame.bytes(), [&](Kind kind, Bytes body) {
      const auto store = protocol::Store::read(kind, body);
      result.value = store.execute();
      if (store.fetches()) reply(result);
      ++result.index;
      return true;
    });
  } catch (const std::exception& error) {
    abandon(Fault::kBroken, error.what());
  }
}

}  // namespace rebound::transport
