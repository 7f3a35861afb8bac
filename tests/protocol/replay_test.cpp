// A Log and an Inbound, joined by a link that reorders what verbs allows and that resets at random.
// Whatever happens, the outcome must be that of running the operations in order on plain memory.
#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <random>
#include <vector>

#include "protocol/inbound.hpp"
#include "protocol/log.hpp"

namespace rebound::protocol {
namespace {

using Memory = std::array<uint32_t, 48>;
using Cells = std::vector<uint32_t>;

struct Operation : Entry {
  bool adds = false;  // An atomic, which shows if it is executed twice.
  uint32_t value = 0;
  Cells expected;                        // What a read must see.
  std::vector<const Operation*> writes;  // Whose tails a frame stores.

  void apply(Memory& memory, uint64_t cells = UINT64_MAX) const {
    for (uint64_t at = range.begin; at < range.end && cells-- != 0; ++at) {
      memory[at] = adds ? memory[at] + value : value;
    }
    for (const Operation* write : writes) memory[write->range.end] = write->value;
  }
  Cells look_at(const Memory& memory) const { return {&memory[range.begin], &memory[range.end]}; }
};

struct Tally {
  uint64_t replayed = 0;
  uint64_t lost_after_arrival = 0;  // The far NIC had acked these.
  uint64_t held = 0;
  uint64_t shared_tails = 0;
  uint64_t out_of_credits = 0;
};

class Stream {
 public:
  Stream(uint32_t seed, Tally& tally) : random_(seed), tally_(tally) {}

  void run() {
    const bool target_sleeps = random_() % 4 == 0;
    for (int step = 0; step < 6000; ++step) {
      if (random_() % 3 == 0) submit(target_sleeps);
      if (random_() % 60 == 0) reset();
      advance(!target_sleeps);
    }
    // Once faults stop, everything must finish. There is no timer: acks come only when asked for.
    log_.want_ack(log_.frames());
    for (int step = 0; step < 100'000 && !(log_.empty() && inbox_.empty()); ++step) advance(true);
    EXPECT_TRUE(log_.empty());
    EXPECT_EQ(memory_, model_);
    EXPECT_EQ(delivered_, sent_);
  }

 private:
  struct Packet {
    Operation* operation;  // Null for a bare request for an ack.
    bool wants_ack;
  };

  Operation& fresh() {
    Operation& operation = operations_.emplace_back();
    operation.value = static_cast<uint32_t>(operations_.size());
    return operation;
  }

  void store(const Range& range, bool adds) {
    Operation& frame = fresh();
    frame.adds = adds;
    log_.add_frame(frame, Cargo::kStores);
    log_.add_operation(frame, Cargo::kStores, range);
    frame.apply(model_);
  }

  // Its tail is the last cell.
  void put(const Range& range) {
    auto* frame = static_cast<Operation*>(log_.entries().back());
    const bool shares = frame && frame->type == Entry::Type::kFrame && !frame->in_doubt &&
                        log_.may_share(*frame, log_.plan_write(range, 1));
    Operation& write = fresh();
    log_.add_write(write, log_.plan_write(range, 1), shares ? frame : nullptr);
    if (!shares) log_.add_frame(*(frame = &fresh()), Cargo::kStores);
    log_.add_operation(*frame, Cargo::kStores);
    frame->writes.push_back(&write);
    write.apply(model_);
    model_[write.range.end] = write.value;
    tally_.shared_tails += shares;
  }

  void submit(bool mostly_messages) {
    if (!log_.has_room(Cargo::kStores)) return;
    const uint64_t begin = random_() % 36;
    const Range range{begin, begin + 2 + random_() % 9};
    switch (random_() % (mostly_messages ? 30 : 7)) {
      case 0:
        return store(range, false);
      case 1:
        return store({begin, begin + 1}, true);
      case 2:
        return put(range);
      case 3: {
        Operation& read = fresh();
        log_.add_read(read, range);
        read.expected = read.look_at(model_);
        return;
      }
      case 4:
        return log_.fence();
      default:
        return send_message();
    }
  }

  void send_message() {
    if (!log_.has_room(Cargo::kMessages)) {
      ++tally_.out_of_credits;
      return;
    }
    Operation& frame = fresh();
    log_.add_frame(frame, Cargo::kMessages);
    log_.add_operation(frame, Cargo::kMessages);
    sent_.push_back(frame.value);
  }

  void advance(bool target_polls) {
    switch (random_() % 6) {
      case 0:
        return post();
      case 1:
        return arrive();
      case 2:
        return execute();
      case 3:
        return serve_read();
      case 4:
        return take_ack();
      default:
        if (!target_polls || inbox_.empty()) return;
        delivered_.push_back(inbox_.front());
        inbox_.pop_front();
        inbound_.release();
    }
  }

  void post() {
    while (Entry* entry = log_.next()) {
      log_.advance(*entry);
      wire_.push_back(
          {static_cast<Operation*>(entry), entry->type == Entry::Type::kFrame && log_.ask()});
    }
    tally_.held += !log_.all_posted();
    if (log_.ask()) wire_.push_back({nullptr, true});
  }

  // The NIC places a WRITE at once, but a frame waits for the CPU and a READ may be served late.
  void arrive() {
    if (wire_.empty()) return;
    const Packet packet = wire_.front();
    wire_.pop_front();
    if (!packet.operation || packet.operation->type == Entry::Type::kFrame) {
      arrived_.push_back(packet);
    } else if (packet.operation->type == Entry::Type::kWrite) {
      packet.operation->apply(memory_);
    } else {
      reads_.push_back(packet.operation);
    }
  }

  void execute() {
    if (arrived_.empty()) return;
    const auto [frame, wants_ack] = arrived_.front();
    arrived_.pop_front();
    if (wants_ack) inbound_.request_ack();
    if (frame) {
      ASSERT_EQ(inbound_.classify(frame->number), Inbound::Arrival::kNext);
      if (frame->cargo == Cargo::kMessages) {
        ASSERT_TRUE(inbound_.within_credits());
        inbox_.push_back(frame->value);
      }
      frame->apply(memory_);
      inbound_.accept(frame->cargo);
    }
    if (inbound_.ack_due()) acks_.push_back(inbound_.header(Kind::kAck, 0, false));
  }

  void serve_read() {
    if (reads_.empty()) return;
    ASSERT_EQ(reads_.front()->look_at(memory_), reads_.front()->expected);
    log_.remove(*reads_.front());
    reads_.pop_front();
  }

  void take_ack() {
    if (acks_.empty()) return;
    acknowledge(widen(acks_.front().received, log_.acked()),
                widen(acks_.front().released, log_.released()));
    acks_.pop_front();
  }

  void acknowledge(uint64_t received, uint64_t released) {
    ASSERT_TRUE(log_.plausible(received, released));
    log_.acknowledge(received, released, [](Entry&) {});
  }

  // Cuts the stream at a random byte, and loses every completion.
  void reset() {
    const Operation* cut = wire_.empty() ? nullptr : wire_.front().operation;
    if (cut && cut->type == Entry::Type::kWrite) cut->apply(memory_, random_() % 8);
    tally_.lost_after_arrival += arrived_.size();
    wire_.clear();
    arrived_.clear();
    reads_.clear();
    acks_.clear();
    acknowledge(inbound_.received(), inbound_.released());
    tally_.replayed += log_.rewind();
  }

  std::mt19937 random_;
  Tally& tally_;
  std::deque<Operation> operations_;
  Log log_;
  Inbound inbound_;
  std::deque<Packet> wire_;
  std::deque<Packet> arrived_;
  std::deque<Operation*> reads_;
  std::deque<Header> acks_;
  std::deque<uint32_t> inbox_;
  Memory memory_{};
  Memory model_{};
  Cells sent_;
  Cells delivered_;
};

TEST(Replay, EveryOperationTakesEffectOnceAndInOrder) {
  Tally tally;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    Stream(seed, tally).run();
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
  EXPECT_GT(tally.replayed, 10'000U);
  EXPECT_GT(tally.lost_after_arrival, 10'000U);
  EXPECT_GT(tally.shared_tails, 10'000U);
  EXPECT_GT(tally.held, 10'000U);
  EXPECT_GT(tally.out_of_credits, 1000U);
}

}  // namespace
}  // namespace rebound::protocol
