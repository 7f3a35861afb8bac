// Each rule of order and flow, by itself.
#include "protocol/log.hpp"

#include <gtest/gtest.h>

#include <deque>

namespace rebound::protocol {
namespace {

class LogTest : public testing::Test {
 protected:
  Entry& frame(Cargo cargo, const Range& range = {}) {
    log.add_frame(entries.emplace_back(), cargo);
    log.add_operation(entries.back(), cargo, range);
    return entries.back();
  }
  Entry& message() { return frame(Cargo::kMessages); }
  Entry& store(const Range& range) { return frame(Cargo::kStores, range); }
  Entry& read(const Range& range) {
    log.add_read(entries.emplace_back(), range);
    return entries.back();
  }
  // With its tail, which is the last byte.
  Entry& write(const Range& range) {
    Entry& entry = entries.emplace_back();
    log.add_write(entry, log.plan_write(range, 1));
    store({});
    return entry;
  }
  // Its tail goes in the newest frame. Null if it may not.
  Entry* write_sharing(Entry& frame, const Range& range) {
    if (!log.may_share(frame, log.plan_write(range, 1))) return nullptr;
    Entry& entry = entries.emplace_back();
    log.add_write(entry, log.plan_write(range, 1), &frame);
    log.add_operation(frame, Cargo::kStores);
    return &entry;
  }

  // Returns how many entries could be posted.
  int post() {
    int count = 0;
    for (; log.next(); ++count) log.advance(*log.next());
    return count;
  }
  int acknowledge(uint64_t received, uint64_t released = 0) {
    int retired = 0;
    log.acknowledge(received, released, [&](Entry&) { ++retired; });
    return retired;
  }

  std::deque<Entry> entries;
  Log log;
};

TEST_F(LogTest, OnlyWhatIsNotOrderedBehindAGetOvertakesIt) {
  Entry& get = read({0, 8});
  read({8, 16});
  Entry& free = message();
  log.fence();
  message();
  ASSERT_EQ(log.overtake(), &free);
  log.advance(*log.next());
  EXPECT_EQ(log.next(), &get);
  EXPECT_EQ(log.overtake(), nullptr);
}

TEST_F(LogTest, NothingOvertakesAGetPastAStore) {
  read({0, 8});
  store({100, 108});
  message();
  EXPECT_EQ(log.overtake(), nullptr);
}

TEST_F(LogTest, PostingRetiresNothing) {
  message();
  message();
  EXPECT_EQ(post(), 2);
  EXPECT_EQ(log.size(), 2U);
}

TEST_F(LogTest, ReplayStartsAtThePeersCount) {
  message();
  const Entry& second = message();
  post();
  message();
  EXPECT_EQ(acknowledge(1), 1);
  EXPECT_EQ(log.rewind(), 1U);
  EXPECT_EQ(log.next(), &second);
}

TEST_F(LogTest, ATailRetiresItsWriteButNoRead) {
  Entry& get = read({500, 600});
  write({0, 100});
  EXPECT_EQ(post(), 2);  // The tail is a store, and waits for the get.
  log.remove(get);
  const Entry& later = read({500, 600});
  message();
  EXPECT_EQ(post(), 3);
  EXPECT_EQ(acknowledge(2), 3);
  log.rewind();
  EXPECT_EQ(log.next(), &later);
}

TEST_F(LogTest, AStoreWaitsForEveryEarlierGetButAMessageDoesNot) {
  Entry& get = read({0, 8});
  message();
  store({100, 108});
  EXPECT_EQ(post(), 2);
  log.remove(get);
  EXPECT_EQ(post(), 1);
}

TEST_F(LogTest, AWriteWaitsForTheGetsThatItOverlaps) {
  Entry& get = read({0, 8});
  write({4, 100});
  EXPECT_EQ(post(), 1);
  log.remove(get);
  EXPECT_EQ(post(), 2);
}

TEST_F(LogTest, ReadsAndWritesWaitForTheStoresThatTheyOverlapAndAskForTheAck) {
  store({0, 8});
  write({8, 100});
  write({0, 50});
  EXPECT_EQ(post(), 3);
  EXPECT_TRUE(log.ask());
  acknowledge(1);
  read({20, 30});
  EXPECT_EQ(post(), 2);
  acknowledge(3);
  EXPECT_EQ(post(), 1);
}

TEST_F(LogTest, WritesGoAheadOfTheFrameThatHasTheirTails) {
  Entry& first = write({0, 100});
  Entry& tails = entries.back();
  log.advance(first);
  const Entry* second = write_sharing(tails, {200, 300});
  ASSERT_NE(second, nullptr);
  EXPECT_EQ(log.next(), second);
  EXPECT_NE(write_sharing(tails, {100, 200}), nullptr);  // Between two tails, and on neither.
  EXPECT_EQ(post(), 3);
  EXPECT_EQ(acknowledge(1), 4);
}

TEST_F(LogTest, AWriteDoesNotPassATailThatItOverlapsOrAFenceOrAPlainStore) {
  write({0, 100});
  Entry& tails = entries.back();
  EXPECT_EQ(write_sharing(tails, {99, 200}), nullptr);
  log.fence();
  EXPECT_EQ(write_sharing(tails, {300, 400}), nullptr);
  EXPECT_EQ(write_sharing(store({500, 508}), {600, 700}), nullptr);
}

TEST_F(LogTest, AFrameAsksForItsAckIfTheProgramWaitedForEachBeforeIt) {
  const auto asks_by_itself = [&] {
    store({0, 8});
    post();
    return log.ask();
  };
  EXPECT_FALSE(asks_by_itself());
  log.await(1);
  EXPECT_TRUE(log.ask());
  EXPECT_TRUE(asks_by_itself());
  log.await(2);
  EXPECT_FALSE(log.ask());
  EXPECT_TRUE(asks_by_itself());
  EXPECT_FALSE(asks_by_itself());
  log.await(4);
  EXPECT_TRUE(log.ask());
  EXPECT_FALSE(asks_by_itself());
}

TEST_F(LogTest, RepeatedPutsToOneBufferDoNotWaitForEachOther) {
  for (int i = 0; i < 10; ++i) write({0, 1000});
  EXPECT_EQ(post(), 20);
}

TEST_F(LogTest, AFenceHoldsAllThatCouldOvertakeAndNotOnlyTheNext) {
  store({0, 8});
  Entry& get = read({100, 108});
  log.fence();
  message();
  write({200, 300});
  EXPECT_EQ(post(), 2);
  log.remove(get);
  EXPECT_EQ(post(), 1);
  acknowledge(1);
  EXPECT_EQ(post(), 2);
}

TEST_F(LogTest, AnAckIsAskedForOnceOnEachLink) {
  log.want_ack(message().number);
  EXPECT_FALSE(log.must_ask());
  post();
  EXPECT_TRUE(log.ask());
  log.want_ack(1);
  EXPECT_FALSE(log.ask());
  log.rewind();
  post();
  EXPECT_TRUE(log.ask());
}

TEST_F(LogTest, StoresDoNotNeedTheCreditsOfUndeliveredMessages) {
  while (log.has_room(Cargo::kMessages)) message();
  EXPECT_EQ(post(), static_cast<int>(kCredits));
  acknowledge(kCredits);
  EXPECT_FALSE(log.has_room(Cargo::kMessages));
  while (log.has_room(Cargo::kStores)) store({0, 8});
  EXPECT_EQ(log.size(), Log::kLimit);
  post();
  acknowledge(kCredits + 1, 1);
  EXPECT_TRUE(log.has_room(Cargo::kMessages));
}

TEST_F(LogTest, CountsBeyondWhatWasPostedAreImplausible) {
  message();
  post();
  message();
  log.rewind();
  EXPECT_TRUE(log.plausible(1, 1));
  EXPECT_FALSE(log.plausible(2, 0));
  EXPECT_FALSE(log.plausible(1, 3));
  acknowledge(1);
  EXPECT_FALSE(log.plausible(0, 0));
}

}  // namespace
}  // namespace rebound::protocol
