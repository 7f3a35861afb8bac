// How peers share the background thread, the calls and the QPs.
#include <gtest/gtest.h>

#include <deque>

#include "recovery/commons.hpp"
#include "transport/link.hpp"

namespace rebound::recovery {
namespace {

// Runs all that is due, and says in which order.
std::vector<const Agenda::Task*> run_all(Agenda& agenda, Time now) {
  std::vector<const Agenda::Task*> order;
  while (agenda.next(now) <= now) agenda.run(now, [&](auto& task) { order.push_back(&task); });
  return order;
}

TEST(Backoff, GrowsWithTheTroubleAndStartsAfresh) {
  Backoff retry;
  const Time start = Time() + 1h;
  EXPECT_TRUE(retry.due(start));
  EXPECT_EQ(retry.fail(start), start + 1ms);
  EXPECT_FALSE(retry.due(start));
  EXPECT_EQ(retry.fail(start + 3200ms), start + 3300ms);
  retry.reset();
  EXPECT_EQ(retry.fail(start + 4s), start + 4001ms);
}

TEST(Agenda, RunsOnlyWhatIsWokenOrDueAndTheUrgentFirst) {
  Agenda agenda;
  Agenda::Task idle(agenda);
  Agenda::Task timed(agenda);
  Agenda::Task urgent(agenda);
  const Time start;
  timed.wake_at(start + 1s);
  timed.wake_at(start + 2s);
  std::make_unique<Agenda::Task>(agenda)->wake_at(start);
  idle.wake();
  urgent.wake();
  urgent.wake(true);
  idle.wake();
  EXPECT_EQ(run_all(agenda, start + 1s), (std::vector<const Agenda::Task*>{&urgent, &idle}));
  EXPECT_EQ(agenda.next(start), start + 2s);
  EXPECT_EQ(run_all(agenda, start + 2s), std::vector<const Agenda::Task*>{&timed});
  EXPECT_EQ(agenda.next(start), kNever);
}

TEST(Agenda, ATaskThatIsAlwaysUrgentDoesNotShutOthersOut) {
  Agenda agenda;
  Agenda::Task busy(agenda);
  Agenda::Task idle(agenda);
  busy.wake(true);
  idle.wake();
  bool ran = false;
  agenda.run({}, [&](Agenda::Task& task) { &task == &busy ? task.wake(true) : void(ran = true); });
  EXPECT_TRUE(ran);
}

class Calls : public testing::Test {
 protected:
  CallSlots::Slot& add() { return slots.emplace_back(calls, tasks.emplace_back(agenda)); }

  Agenda agenda;
  CallSlots calls;
  std::deque<Agenda::Task> tasks;
  std::deque<CallSlots::Slot> slots;
};

TEST_F(Calls, UrgentOnesHaveSlotsOfTheirOwnAndGetTheNextFree) {
  size_t taken = 0;
  while (add().take(false)) ++taken;
  EXPECT_EQ(taken, CallSlots::kUnurgentSlots);
  while (add().take(true)) ++taken;
  EXPECT_EQ(taken, CallSlots::kSlots);
  EXPECT_FALSE(calls.hand_out());
  slots.front().release();
  EXPECT_FALSE(slots.front().take(true));
  EXPECT_TRUE(calls.hand_out());
  EXPECT_EQ(run_all(agenda, {}), std::vector<const Agenda::Task*>{&tasks.back()});
  EXPECT_TRUE(slots.back().take(true));
}

TEST_F(Calls, ThoseToStoppedPeersTakeNoSlotButAreBounded) {
  size_t held = 0;
  while (add().take(false) && slots.back().hold()) ++held;
  EXPECT_EQ(held, CallSlots::kMostHeld);
  EXPECT_TRUE(slots.front().hold());
}

class Sharing : public testing::Test {
 protected:
  struct Channel final : Turns::Claimant {
    explicit Channel(Sharing& owner) : Claimant(owner.turns), test(owner) {}

    bool take_qp(Time) override {
      if (test.free_qps == 0) throw transport::NoQp("none");
      --test.free_qps;
      test.served.push_back(this);
      return true;
    }
    bool yield(Time, Time, const protocol::Ip*) override { return yielding = idle; }
    void on_shut_out() override { shut_out = true; }

    Sharing& test;
    bool idle = false;
    bool yielding = false;
    bool shut_out = false;
  };

  Channel& ask(bool answering = false) {
    Channel& channel = channels.emplace_back(*this);
    now += 1us;
    turns.ask(channel, now, answering, now);
    return channel;
  }
  Channel& link() {
    ++free_qps;
    turns.linked(ask(), now);
    return channels.back();
  }
  void free(Channel& channel) {
    ++free_qps;
    turns.leave(channel);
    turns.step(now);
  }

  Time now = Time() + 1h;
  size_t free_qps = 0;
  Turns turns;
  std::deque<Channel> channels;
  std::vector<const Channel*> served;
};

TEST_F(Sharing, OnlyAsManyYieldAsWait) {
  for (int i = 0; i < 3; ++i) link().idle = i != 0;
  EXPECT_EQ(turns.step(now), kNever);
  const Channel& waiter = ask();
  for (int i = 0; i < 9; ++i) turns.step(now += 1ms);
  EXPECT_EQ(std::ranges::count_if(channels, &Channel::yielding), 1);
  ASSERT_TRUE(channels[1].yielding);
  free(channels[1]);
  EXPECT_EQ(served.back(), &waiter);
  EXPECT_EQ(turns.step(now), kNever);
}

TEST_F(Sharing, AnAnswerGoesFirstButNotForEver) {
  for (int i = 0; i < 4; ++i) link();
  const Channel& caller = ask();
  const Channel& answerer = ask(true);
  now += 2 * Turns::kHeadStart;
  ask(true);
  free(channels[0]);
  EXPECT_EQ(served.back(), &answerer);
  turns.linked(channels[5], now);
  free(channels[1]);
  EXPECT_EQ(served.back(), &caller);
}

TEST_F(Sharing, OffersLeaveQpsForTheirFarEnds) {
  free_qps = 4;
  for (int i = 0; i < 10; ++i) ask();
  for (int i = 0; i < 4; ++i) free(channels[i]);
  EXPECT_EQ(free_qps, 2U);
}

TEST_F(Sharing, AProcessWithNothingSaysSoAndOneThatHearsItStandsBack) {
  const Channel& waiter = ask();
  turns.step(now);
  EXPECT_TRUE(waiter.shut_out && turns.shut_out());
  EXPECT_EQ(turns.obstacle(), "none");
  free_qps = 1;
  turns.stand_back(now);
  EXPECT_EQ(turns.step(now), now + Turns::kStandBack);
  EXPECT_TRUE(waiter.waiting());
  turns.step(now += Turns::kStandBack);
  EXPECT_FALSE(waiter.waiting() || turns.shut_out());

  channels[0].idle = true;
  turns.plead({});
  turns.step(now);
  EXPECT_TRUE(waiter.yielding);
}

}  // namespace
}  // namespace rebound::recovery
