#pragma once

#include <list>

#include "reference.hpp"
#include "wired.hpp"

namespace rebound::fuzz {

using protocol::Header;
using protocol::Kind;
using transport::Fault;
using transport::Transfer;

inline constexpr uint32_t kFarEpoch = 5;
inline constexpr size_t kGuard = 64;
inline constexpr std::array<size_t, 4> kRegionSizes{protocol::kFrameSize, 61, 64, 64};

// Regions with guard bytes around each.
alignas(64) inline std::array<std::byte, 9216> arena;

// Gives frames to a real channel, and judges what it stores, delivers, retires and sends back.
class Judge {
 protected:
  Judge() {
    arena.fill(std::byte{0x5a});
    std::byte* at = arena.data();
    for (size_t i = 0; i < kRegionSizes.size(); at += kRegionSizes[i++]) {
      at += kGuard;
      const transport::Region::Rights rights{i != 2, i != 3};
      local_ = &wired_.device.regions().add(pin_, at, kRegionSizes[i], rights);
      const auto begin = reinterpret_cast<uintptr_t>(at);
      memory_.windows.push_back(
          {local_->key(true).region, begin, begin + kRegionSizes[i], rights.put, rights.atomic});
    }
    memory_.bytes.assign(arena.begin(), arena.end());
    wired_.connect(kFarEpoch, {});
  }

  void judge(Bytes frame) {
    const uint64_t before = channel_.counts().received;
    wired_.receive(frame);
    const uint64_t taken = channel_.counts().received - before;
    const auto header = protocol::parse<Header>(frame);
    const uint64_t acked = header ? protocol::widen(header->received, acked_) : UINT64_MAX;
    if (acked > posted_) {
      require(taken == 0 && !channel_.has_link(), "a short frame or a false ack breaks the link");
      reached("a false ack");
    } else if (const uint64_t released = protocol::widen(header->released, released_);
               released > posted_messages_) {
      // Credits for frames that are logged but not yet posted may be believed. The peer cannot
      // tell whether they were, so the conversation ends here.
      if (channel_.acked(acked)) believe(acked, released);
      if (taken != 0) judge_body(*header, frame.subspan(sizeof(Header)), before, taken);
      channel_.abandon(Fault::kBroken, "");
    } else {
      believe(acked, released);
      judge_body(*header, frame.subspan(sizeof(Header)), before, taken);
    }
    require(channel_.acked(acked_) && !channel_.acked(acked_ + 1), "only what was acked retires");
    require(std::memcmp(arena.data(), memory_.bytes.data(), arena.size()) == 0,
            "memory holds just what was allowed to be stored");
  }

  void believe(uint64_t acked, uint64_t released) {
    acked_ = acked;
    released_ = released;
  }

  void judge_body(const Header& header, Bytes body, uint64_t before, uint64_t taken) {
    const auto kind = static_cast<unsigned>(header.kind);
    const reference::Class type = reference::class_of_frame(kind);
    if (type == reference::kOther || header.number != static_cast<uint16_t>(before + 1)) {
      return require(taken == 0, "only the next numbered frame counts");
    }
    const auto records = reference::records(kind, body);
    if (type == reference::kMessage) {
      if (inbox_.size() == protocol::kCredits) {
        reached("too many messages");
        return require(taken == 0 && !channel_.has_link(), "the backlog is bounded");
      }
      require(taken == 1 || !records, "a message within its credits is taken");
      if (taken == 1) inbox_.emplace_back(body.begin(), body.end());
    } else if (type == reference::kStore) {
      judge_stores(records, before + 1, taken);
    } else if (!records) {
      require(!channel_.has_link(), "a malformed reply breaks the link");
    }
  }

  void judge_stores(const std::optional<std::vector<reference::Record>>& records, uint64_t number,
                    uint64_t taken) {
    reference::Memory after = memory_;
    std::vector<protocol::Reply> replies;
    bool allowed = records.has_value();
    for (uint32_t i = 0; allowed && i < records->size(); ++i) {
      std::optional<uint64_t> fetched;
      allowed = after.execute((*records)[i], fetched);
      if (fetched) replies.push_back({static_cast<uint32_t>(number), i, *fetched});
    }
    if (!allowed) {
      require(taken == 0 && !channel_.has_link(), "a forbidden store is refused");
      if (after.bytes != memory_.bytes) reached("a refusal after an allowed record");
    } else if (taken == 0) {
      require(channel_.failure().fault != Fault::kNone &&
                  replies_.size() + posted_ - acked_ > protocol::Log::kLimit,
              "an allowed store is executed, unless the peer has too many fetches outstanding");
      reached("too many fetches");
    } else {
      memory_ = std::move(after);
      replies_.insert(replies_.end(), replies.begin(), replies.end());
    }
  }

  void reconnect(const protocol::Counts& counts) {
    wired_.connect(kFarEpoch, counts);
    signalled_.clear();
    if (counts.received < acked_ || counts.received > posted_ || counts.released < released_) {
      return require(!channel_.has_link(), "impossible counts end the channel");
    }
    if (channel_.acked(counts.received)) believe(counts.received, counts.released);
    if (!channel_.has_link()) return;
    if (counts.received < posted_) reached("a replay");
    on_link_ = acked_;
    if (released_ > posted_messages_) channel_.abandon(Fault::kBroken, "");
  }

  void progress() {
    for (; !signalled_.empty() && channel_.has_link(); signalled_.pop_front()) {
      channel_.on_sent(signalled_.front());
    }
    wired_.settle();
    watch_wire();
    collect();
  }

  void collect() {
    while (const Transfer* done = wired_.interface.take_finished()) {
      if (done->fault == Fault::kNone && done->type == Transfer::Type::kWrite) {
        require(done->number <= acked_, "a put succeeds only once it is acked");
        reached("a finished put");
      }
      if (done->fault == Fault::kNone && done->type == Transfer::Type::kFrame) {
        reached("a finished fetch");
      }
      require(transfers_.remove_if([&](const Transfer& each) { return &each == done; }) == 1,
              "an operation finishes once");
    }
  }

  void deliver() {
    for (; !inbox_.empty(); inbox_.pop_front()) {
      transport::Buffer* frame = wired_.interface.take_message();
      require(frame && std::ranges::equal(frame->bytes(), inbox_.front()), "messages keep order");
      std::vector<reference::Record> found;
      const bool sound =
          protocol::for_each_record(frame->kind, frame->bytes(), [&](Kind id, Bytes body) {
            require(id < Kind::kPut, "a message's id is within the table of handlers");
            found.push_back({static_cast<unsigned>(id), body});
            return true;
          });
      const auto expected = reference::records(static_cast<unsigned>(frame->kind), frame->bytes());
      const auto same = [](const reference::Record& a, const reference::Record& b) {
        return a.kind == b.kind && a.body.data() == b.body.data() && a.body.size() == b.body.size();
      };
      require(expected ? sound && std::ranges::equal(found, *expected, same) : !sound,
              "a frame is split into its messages");
      wired_.interface.buffers().give(*frame);
    }
    require(!wired_.interface.take_message(), "nothing else is delivered");
  }

  void watch_wire() {
    for (std::deque<Request>& wire = world().posted; !wire.empty(); wire.pop_front()) {
      if (wire.front().signalled) signalled_.push_back(wire.front().ticket);
      if (wire.front().opcode == IBV_WR_SEND) watch_frame(wire.front().frame);
    }
  }

  void watch_frame(Bytes frame) {
    const auto header = protocol::load<Header>(frame.data());
    const auto kind = static_cast<unsigned>(header.kind);
    const reference::Class type = reference::class_of_frame(kind);
    require(header.received <= channel_.counts().received, "only what has arrived is acked");
    if (type == reference::kOther) return;
    const auto records = reference::records(kind, frame.subspan(sizeof header));
    require(records.has_value(), "the frames that are sent are well formed");
    const uint64_t number = protocol::widen(header.number, on_link_);
    require(number > on_link_ && number <= std::max(on_link_, acked_) + 1,
            "frames are sent in order, from the peer's count");
    on_link_ = number;
    if (number <= posted_) return;
    posted_ = number;
    posted_messages_ += type == reference::kMessage;
    require(posted_messages_ <= released_ + protocol::kCredits, "messages need credits");
    if (type != reference::kReply) return;
    for (const reference::Record& reply : *records) {
      require(!replies_.empty() && std::ranges::equal(reply.body, bytes_of(replies_.front())),
              "each fetch gets the old value, in order");
      replies_.pop_front();
      reached("a reply to a fetch");
    }
  }

  std::list<Transfer> transfers_;
  Wired wired_;
  transport::Channel& channel_ = *wired_.channel;
  transport::Pin pin_{wired_.device.pins(), arena.data(), arena.size(), true};
  transport::Region* local_ = nullptr;

  reference::Memory memory_{reinterpret_cast<uintptr_t>(arena.data())};
  std::deque<Octets> inbox_;
  std::deque<protocol::Reply> replies_;
  std::deque<uint64_t> signalled_;

  // The channel's own frames, as the peer knows them.
  uint64_t posted_ = 0;
  uint64_t on_link_ = 0;
  uint64_t posted_messages_ = 0;
  uint64_t acked_ = 0;
  uint64_t released_ = 0;
};

}  // namespace rebound::fuzz
