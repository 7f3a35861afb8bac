// Sends frames, whole or damaged, to a channel that has work of its own under way.
#include "frames_judge.hpp"

namespace rebound::fuzz {
namespace {

constexpr protocol::Atomic kFetchAdd{protocol::Atomic::Op::kAdd, true, true};

class Conversation : Judge {
 public:
  explicit Conversation(Input& input) : input_(input) {}

  void run() {
    open(input_.any<uint8_t>());
    while (!input_.empty() && channel_.failure().fault == Fault::kNone) {
      const size_t choice = input_.below(16);
      if (!channel_.has_link()) {
        reconnect({input_.around(input_.one_in(2) ? posted_ : acked_), input_.around(released_),
                   input_.one_in(16)});
      } else if (choice < 9) {
        hear();
      } else if (choice < 13) {
        for (size_t n = input_.one_in(32) ? 300 : 1, kind = input_.below(5); n > 0; --n) work(kind);
      } else if (choice < 15) {
        progress();
      } else {
        deliver();
      }
      watch_wire();
    }
    deliver();
    wired_.end();
    collect();
    require(transfers_.empty(), "every operation finishes");
  }

 private:
  // What the peer sends.

  Octets record(reference::Class type, unsigned& kind) {
    Octets body;
    if (type == reference::kMessage) {
      kind = input_.below(reference::kPut);
      append(body, input_.bytes(input_.below(40)));
    } else if (type == reference::kStore) {
      const reference::Window& window = memory_.windows[input_.below(memory_.windows.size())];
      kind = input_.one_in(2) ? reference::kPut : reference::kFirstAtomic + input_.below(25);
      size_t length = kind >= reference::kFirstAtomic + 20 ? 16 : 8;
      if (kind == reference::kPut)
        length = input_.below(input_.one_in(8) ? protocol::kMaxBody : 70);
      const uint64_t address =
          input_.one_in(4) ? window.end - length : (window.begin + 7) / 8 * 8 + 8 * input_.below(8);
      append(body, bytes_of(protocol::Target{input_.around(window.id), input_.around(address)}));
      body.resize(body.size() + length, input_.any<std::byte>());
    } else if (type == reference::kReply) {
      kind = static_cast<unsigned>(Kind::kReply);
      const auto fetch = std::ranges::find(transfers_, Transfer::Type::kFrame, &Transfer::type);
      protocol::Reply reply{};
      if (fetch != transfers_.end()) reply = {static_cast<uint32_t>(fetch->number), fetch->index};
      reply = {input_.around(reply.frame), input_.around(reply.index), input_.any<uint8_t>()};
      append(body, bytes_of(reply));
    } else {
      kind = input_.around(static_cast<unsigned>(Kind::kAck) + input_.below(3));
      const uint64_t region = input_.around(memory_.windows[0].id);
      append(body, bytes_of(protocol::KeyReply{region, 1, input_.one_in(2)}));
    }
    return body;
  }

  Octets compose() {
    Octets frame;
    if (input_.one_in(16)) {
      append(frame, input_.bytes(input_.below(protocol::kFrameSize + 1)));
      return frame;
    }
    const auto type = static_cast<reference::Class>(input_.below(4));
    unsigned kind = 0;
    Octets body;
    if (type == reference::kOther || !input_.one_in(3)) {
      body = record(type, kind);
    } else {
      for (size_t count = input_.below(6); count > 0; --count) {
        const Octets inner = record(type, kind);
        const size_t at = body.size();
        body.resize(at + protocol::packed_size(inner.size()));
        std::ranges::copy(inner, protocol::begin_record(&body[at], static_cast<Kind>(kind),
                                                        input_.around(inner.size())));
      }
      kind = reference::kFirstPacked + type;
    }
    const bool catch_up = input_.one_in(2);
    const Header header{input_.around<uint16_t>(channel_.counts().received + 1),
                        input_.around<uint16_t>(catch_up ? posted_ : acked_),
                        input_.around<uint16_t>(catch_up ? posted_messages_ : released_),
                        static_cast<Kind>(kind), input_.one_in(2)};
    append(frame, bytes_of(header));
    append(frame, Bytes(body).first(std::min(body.size(), protocol::kMaxBody)));
    input_.damage(frame, protocol::kFrameSize);
    return frame;
  }

  void hear() {
    const Octets frame = compose();
    frame.size() >= sizeof(Header) && input_.below(256) == 100 ? flood(frame, 300) : judge(frame);
  }

  // Some inputs begin at a limit, or beyond it.
  void open(uint8_t opening) {
    if (opening == 0 || opening > 4) return;
    const reference::Window& window = memory_.windows[0];
    const bool fetches = opening > 2;
    Octets frame;
    append(frame, bytes_of(Header{.kind = fetches ? kFetchAdd.kind() : Kind{}}));
    append(frame, bytes_of(std::array<uint64_t, 3>{window.id, window.begin, 1}));
    const size_t limit = fetches ? 2 * protocol::Log::kLimit : protocol::kCredits;
    flood(frame, opening % 2 == 0 ? limit : limit + 8);
  }

  // Repeats one frame under rising numbers.
  void flood(Octets frame, size_t count) {
    for (; count > 0 && channel_.has_link(); --count) {
      const uint64_t next = channel_.counts().received + 1;
      std::memcpy(frame.data(), &next, sizeof(Header::number));
      judge(frame);
      if (channel_.counts().received != next) return;
      progress();
      require(posted_ - acked_ < 2 * protocol::Log::kLimit + 8, "replies cannot pile up for ever");
    }
  }

  // What the program does.

  void work(size_t kind) {
    if (kind == 0) {
      const size_t length = input_.one_in(4) ? protocol::kMaxBody : 8;
      channel_.send(wired_.sender, Kind{}, length, {},
                    [&](std::byte* to) { std::memset(to, 1, length); });
      return;
    }
    if (kind == 1) return channel_.fence();
    Transfer& transfer = transfers_.emplace_back();
    transfer.key = {memory_.windows[0].id, input_.one_in(4) ? 0 : kFarEpoch, 1};
    transfer.segments[transfer.count++] = {local_, arena.data(), 128};
    const bool accepted = kind == 2 ? channel_.put(wired_.sender, transfer, 0)
                          : kind == 3
                              ? channel_.get(wired_.sender, transfer, 0, 0)
                              : channel_.atomic(wired_.sender, kFetchAdd, {}, {}, &transfer);
    if (!accepted) transfers_.pop_back();
  }

  Input& input_;
};

}  // namespace

void test(Input& input) {
  Conversation(input).run();
}

}  // namespace rebound::fuzz
