// Frames, stores and greetings, as bytes.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "protocol/greeting.hpp"
#include "protocol/inbound.hpp"
#include "protocol/store.hpp"

namespace rebound::protocol {
namespace {

using Body = std::vector<std::byte>;
using Records = std::vector<std::pair<Kind, Body>>;

Body pack(const Records& records) {
  Body frame;
  for (const auto& [kind, body] : records) {
    const size_t at = frame.size();
    frame.resize(at + packed_size(body.size()));
    std::copy(body.begin(), body.end(), begin_record(&frame[at], kind, body.size()));
  }
  return frame;
}

bool unpack(Kind frame_kind, Bytes frame, Records& records) {
  return for_each_record(frame_kind, frame, [&](Kind kind, Bytes body) {
    records.emplace_back(kind, Body(body.begin(), body.end()));
    return true;
  });
}

Body store_body(const void* address, const std::vector<uint64_t>& operands) {
  const Target target{1, reinterpret_cast<uintptr_t>(address)};
  Body body(sizeof target + 8 * operands.size());
  std::memcpy(body.data(), &target, sizeof target);
  std::memcpy(&body[sizeof target], operands.data(), 8 * operands.size());
  return body;
}

uint64_t execute(Kind kind, const Body& body) {
  const std::optional<Store> store = Store::parse(kind, body);
  if (!store) throw std::invalid_argument("malformed");
  return store->execute();
}

TEST(Frame, ShortOperationsFitThirtyTwoInlineBytes) {
  EXPECT_EQ(sizeof(Header) + 8 /* tag */ + 16 /* payload */, 32U);
  EXPECT_EQ(sizeof(Header) + sizeof(Target) + 8, 32U);
  EXPECT_LE(sizeof(Header) + packed_size(sizeof(Reply)), 32U);
  EXPECT_LE(sizeof(Header) + sizeof(KeyReply), 32U);
}

TEST(Frame, PackedRecordsComeOutAsTheyWentIn) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    Records sent(random() % 20);
    for (auto& [kind, body] : sent) {
      kind = static_cast<Kind>(random() % 32);
      body.resize(random() % 70);
      for (std::byte& byte : body) byte = static_cast<std::byte>(random());
    }
    Records received;
    ASSERT_TRUE(unpack(Kind::kPackedMessages, pack(sent), received));
    ASSERT_EQ(received, sent);
  }
}

TEST(Frame, TruncatedOrMixedFramesAreMalformed) {
  const Body whole = pack({{Kind{3}, Body(9)}});
  Records records;
  for (size_t length = 1; length < whole.size(); ++length) {
    EXPECT_FALSE(unpack(Kind::kPackedMessages, Bytes(whole).first(length), records)) << length;
  }
  EXPECT_FALSE(unpack(Kind::kPackedMessages, pack({{Kind::kPut, Body(24)}}), records));
  EXPECT_FALSE(unpack(Kind::kPackedMessages, pack({{Kind::kPackedMessages, {}}}), records));
  EXPECT_TRUE(records.empty());
}

TEST(Frame, CountsSurviveTheWrapOfSixteenBits) {
  EXPECT_EQ(widen(2, 0x1fffe), 0x20002U);
  Inbound inbound;
  for (uint32_t number = 1; number < 200'000; ++number) {
    ASSERT_EQ(inbound.classify(number - 1), Inbound::Arrival::kRepeated);
    ASSERT_EQ(inbound.classify(number + 1), Inbound::Arrival::kGap);
    ASSERT_EQ(inbound.classify(number), Inbound::Arrival::kNext);
    inbound.accept(Cargo::kStores);
  }
}

TEST(Inbound, AcksWaitUnlessAskedForOrManyAreOwed) {
  Inbound inbound;
  inbound.accept(Cargo::kMessages);
  EXPECT_TRUE(inbound.ack_owed());
  EXPECT_FALSE(inbound.ack_due());
  inbound.request_ack();
  EXPECT_TRUE(inbound.ack_due());
  EXPECT_EQ(inbound.header(Kind::kAck, 0, false).received, 1);
  EXPECT_FALSE(inbound.ack_owed() || inbound.ack_due());
  while (inbound.within_credits()) inbound.accept(Cargo::kMessages);
  EXPECT_EQ(inbound.received(), kCredits);
  EXPECT_TRUE(inbound.ack_due());
}

TEST(Store, EveryAtomicGivesTheOldValueAndLeavesItsNeighbour) {
  using Op = Atomic::Op;
  const std::vector<std::tuple<Op, std::vector<uint64_t>, uint64_t>> cases{
      {Op::kAdd, {0xa}, 0x16},
      {Op::kAnd, {0xa}, 0x8},
      {Op::kOr, {0xa}, 0xe},
      {Op::kXor, {0xa}, 0x6},
      {Op::kSwap, {0xa}, 0xa},
      {Op::kCompareSwap, {0xa, 0xc}, 0xa},
      {Op::kCompareSwap, {0xa, 0xb}, 0xc}};
  for (const auto& [op, operands, result] : cases) {
    uint64_t word = 0xc;
    EXPECT_EQ(execute(Atomic{op, true, true}.kind(), store_body(&word, operands)), 0xcU);
    EXPECT_EQ(word, result);
    word = 0x7'0000'000c;
    EXPECT_EQ(execute(Atomic{op, false, true}.kind(), store_body(&word, operands)), 0xcU);
    EXPECT_EQ(word, 0x7'0000'0000 | result);
  }
}

TEST(Store, MalformedAtomicsAreRefused) {
  const std::array<uint32_t, 4> words alignas(8){};
  const Kind add = Atomic{Atomic::Op::kAdd, true, false}.kind();
  EXPECT_TRUE(Store::parse(add, store_body(words.data(), {1})));
  EXPECT_FALSE(Store::parse(add, store_body(&words[1], {1})));
  EXPECT_FALSE(Store::parse(add, store_body(words.data(), {1, 2})));
  EXPECT_FALSE(Store::parse(Kind{255}, store_body(words.data(), {1})));
  EXPECT_FALSE(Store::parse(Kind::kPut, Body(sizeof(Target) - 1)));
}

TEST(Store, APutWritesExactlyItsBytesAtAnyAlignment) {
  for (size_t offset = 0; offset < 8; ++offset) {
    for (size_t length = 0; length <= 24; ++length) {
      alignas(8) std::array<uint8_t, 40> memory{};
      Body body = store_body(&memory[offset], {~0ULL, ~0ULL, ~0ULL});
      body.resize(sizeof(Target) + length);
      execute(Kind::kPut, body);
      for (size_t i = 0; i < memory.size(); ++i) {
        ASSERT_EQ(memory[i], i >= offset && i < offset + length ? 0xff : 0);
      }
    }
  }
}

TEST(Greeting, ArrivesInPieces) {
  const Greeting sent{.type = Greeting::Type::kGoodbye, .to_token = 7, .counts = {5, 4, 0}};
  for (size_t length = 0; length < sizeof sent; ++length) {
    ASSERT_EQ(std::get<Unreadable>(read_greeting(sent.bytes().first(length))),
              Unreadable::kIncomplete);
  }
  EXPECT_TRUE(
      std::ranges::equal(std::get<Greeting>(read_greeting(sent.bytes())).bytes(), sent.bytes()));
}

TEST(Greeting, ALaterReleaseIsUnderstoodUnlessItRequiresMore) {
  Greeting later{.type = Greeting::Type::kWait, .to_token = 7};
  later.preamble.length += 16;
  later.preamble.features |= 1U << 31;
  Body bytes(later.preamble.length);
  std::memcpy(bytes.data(), &later, sizeof later);
  EXPECT_EQ(std::get<Greeting>(read_greeting(bytes)).to_token, 7U);
  later.preamble.required |= 1U << 31;
  std::memcpy(bytes.data(), &later, sizeof later);
  EXPECT_EQ(std::get<Unreadable>(read_greeting(bytes)), Unreadable::kIncompatible);
}

TEST(Greeting, AReleaseWithoutMovesSendsNoStanding) {
  Greeting older{.type = Greeting::Type::kWait, .to_token = 7, .standing = {.count = 2}};
  older.preamble.length = Greeting::kMinLength;
  const Bytes sent = older.bytes().first(Greeting::kMinLength);
  EXPECT_EQ(std::get<Unreadable>(read_greeting(sent)), Unreadable::kGarbage);
  older.preamble.features &= ~Greeting::kMoves;
  EXPECT_EQ(std::get<Greeting>(read_greeting(sent)).to_token, 7U);
  EXPECT_EQ(std::get<Greeting>(read_greeting(older.bytes())).standing.count, 0U);
}

TEST(Greeting, AnOfferThatNoSideCanMakeIsGarbage) {
  const Offer sound{.link = 1, .end = {.port = {.mtu = 5}, .epoch = 1}};
  const auto readable = [](const Offer& offer) {
    return std::holds_alternative<Greeting>(read_greeting(Greeting{.offer = offer}.bytes()));
  };
  EXPECT_TRUE(readable(sound));
  std::array<Offer, 5> odd{sound, sound, sound, sound, sound};
  odd[0].link = 0;
  odd[1].link = UINT64_MAX;
  odd[2].end.epoch = 0;
  odd[3].end.port.mtu = 0;
  odd[4].end.port.mtu = 6;
  EXPECT_EQ(std::ranges::count_if(odd, readable), 0);
}

TEST(Greeting, GarbageAndExcessAreRefusedAtOnce) {
  EXPECT_EQ(std::get<Unreadable>(read_greeting(Body(4, std::byte{'G'}))), Unreadable::kGarbage);
  Greeting huge{};
  huge.preamble.length = Greeting::kMaxLength + 1;
  EXPECT_EQ(std::get<Unreadable>(read_greeting(huge.bytes())), Unreadable::kGarbage);
}

}  // namespace
}  // namespace rebound::protocol
