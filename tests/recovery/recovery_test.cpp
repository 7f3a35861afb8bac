// Recovery's decisions, stepped by hand on a clock of the test's own.
#include <gtest/gtest.h>

#include "recovery/device_recovery.hpp"
#include "recovery/graveyard.hpp"
#include "recovery/links.hpp"
#include "recovery/probation.hpp"
#include "transport/pacer.hpp"
#include "transport/silence.hpp"

namespace rebound::recovery {
namespace {

class Recovery : public testing::Test, public Nic {
 protected:
  const char* reset_cause() override { return cause; }
  void stop(const char*, Time) override { steps += "stop "; }
  bool disassociated() override { return gone; }
  void tear_down() override { steps += "tear_down "; }
  void reopen() override {
    ++attempts;
    if (!back) throw std::runtime_error("not listed");
    steps += "reopen ";
    cause = nullptr;
    gone = false;
  }

  // Steps only when asked to, as the background thread does.
  void run_for(Duration time) {
    const Time end = now + time;
    for (Time next = now; next <= end; next = recovery.step(now = next)) {
    }
    now = end;
  }

  const char* cause = nullptr;
  bool gone = false;
  bool back = false;
  int attempts = 0;
  std::string steps;
  Time now;
  DeviceRecovery recovery{*this, 300s, DeviceRecovery::State::kRunning};
};

TEST_F(Recovery, AHealthyDeviceNeedsNoTimer) {
  EXPECT_EQ(recovery.step(now), kNever);
  EXPECT_EQ(steps, "");
}

TEST_F(Recovery, NothingIsTornDownBeforeTheKernelLetsGo) {
  cause = "DEVICE_FATAL";
  back = true;
  run_for(210s);
  EXPECT_EQ(steps, "stop ");
  gone = true;
  run_for(0s);
  EXPECT_EQ(steps, "stop tear_down reopen ");
  EXPECT_EQ(recovery.obstacle(), "");
}

TEST_F(Recovery, AStuckDeviceIsClosedAtTheTimeoutAndStillLookedFor) {
  cause = "the reset page changed";
  run_for(299s);
  EXPECT_EQ(steps, "stop ");
  run_for(2s);
  EXPECT_EQ(steps, "stop tear_down ");
  EXPECT_EQ(recovery.obstacle(), "the reset never finished (the reset page changed)");
  back = true;
  run_for(1s);
  EXPECT_EQ(recovery.state(), DeviceRecovery::State::kRunning);
}

TEST_F(Recovery, ReopeningBacksOffAndSurvivesASecondReset) {
  for (int reset = 0; reset < 2; ++reset) {
    cause = "DEVICE_FATAL";
    gone = true;
    back = false;
    attempts = 0;
    run_for(60s);
    EXPECT_LT(attempts, 500);
    EXPECT_EQ(recovery.obstacle(), "the device has not come back (not listed)");
    back = true;
    run_for(250ms);
  }
  EXPECT_EQ(steps, "stop tear_down reopen stop tear_down reopen ");
}

TEST(Silence, OneStuckQueueIsNoticedWhileTheOthersMove) {
  transport::Silence silence;
  const Time start;
  EXPECT_EQ(silence.measure({7, 1, 0, 0}, start), 0s);
  EXPECT_EQ(silence.measure({7, 2, 0, 0}, start + 3s), 3s);
  EXPECT_EQ(silence.measure({8, 2, 0, 0}, start + 4s), 1s);
  silence.restart();
  EXPECT_EQ(silence.measure({8, 2, 0, 0}, start + 9s), 0s);
}

TEST(Silence, EachLinkInARowGetsTwiceAsLongUpToHalfTheTimeout) {
  transport::Silence silence;
  Time now;
  const auto patience = [&] {
    Duration silent{};
    while (!silence.expired(silent, 300s, now += 1s)) silent += 1s;
    return silent - 1s;
  };
  for (const auto expected : {10s, 20s, 40s, 80s, 150s, 150s}) EXPECT_EQ(patience(), expected);
  now += 300s;
  EXPECT_EQ(patience(), 10s);
}

TEST(Graveyard, AnEndedChannelIsRememberedForAWhileAndItsSuccessorIsLetIn) {
  Graveyard ended;
  const Time start;
  ended.bury(1, 5, {}, start);
  ended.bury(2, 5, {}, start);
  ended.bury(2, 6, {}, start + Graveyard::kMemory);
  EXPECT_TRUE(ended.find(1, 5));
  EXPECT_FALSE(ended.find(1, 6));
  ended.bury(3, 1, {}, start + Graveyard::kMemory + 1s);
  EXPECT_FALSE(ended.find(1, 5));
  EXPECT_TRUE(ended.find(2, 6));
}

TEST(Links, AQpNumberThatAPeerMayStillSendToGoesOnlyToThatPeer) {
  const transport::Signal alarm;
  transport::Device device(transport::describe(*transport::list_devices()[0], {}), alarm);
  device.open();
  transport::Interface interface(device, device.info().ports[0], {}, 10s);
  Links links(interface, device, interface.port(), true);
  links.build();
  const Links::LinkPtr first = links.create(1, {});
  const uint32_t next = first->end().qp + 1;
  links.reserve(next, 2, {});
  const Links::LinkPtr other = links.create(3, next);
  const Links::LinkPtr before_the_far_fence = links.create(2, {});
  const Links::LinkPtr owners = links.create(2, next);
  EXPECT_EQ(other->end().qp, next + 1);
  EXPECT_EQ(before_the_far_fence->end().qp, next + 2);
  EXPECT_EQ(owners->end().qp, next);

  links.reserve(next + 3, 4, {});
  const Links::LinkPtr beyond = links.create(5, {});
  EXPECT_FALSE(links.free_kept(Time(500ms)));
  EXPECT_TRUE(links.free_kept(Time(1s)));
  EXPECT_EQ(links.create(6, {})->end().qp, next + 3);
}

TEST(Probation, DoublesOnlyWhileFailuresComeSoonAfterIt) {
  Probation probation(10s);
  Time now{};
  const auto length_after = [&](Duration up) {
    probation.fail(now += up);
    probation.begin(now);
    return probation.ends() - now;
  };
  EXPECT_EQ(length_after(0s), 10s);
  EXPECT_EQ(length_after(9s), 10s);
  EXPECT_EQ(length_after(11s), 20s);
  EXPECT_EQ(length_after(21s), 40s);
  for (int i = 0; i < 10; ++i) length_after(probation.ends() - now);
  EXPECT_EQ(probation.ends() - now, 640s);
  EXPECT_EQ(length_after(1h), 10s);
}

struct TestClock {
  static Time now() { return time; }
  static inline Time time;
};

class Pacing : public testing::Test {
 protected:
  // Sends a message after `gap`. Returns whether it was packed; one alone takes 100 ns to post.
  bool send(Duration gap, size_t channel = 0) {
    TestClock::time += gap;
    if (pacer.should_pack(runs[channel], polls)) return true;
    TestClock::time += 100ns;
    pacer.sent_alone();
    return false;
  }
  int sent_alone_in_a_burst() {
    polls += 2;
    int count = 0;
    while (!send(20ns)) ++count;
    return count;
  }

  transport::Pacer<TestClock> pacer;
  std::array<transport::Run, 16> runs;
  uint64_t polls = 0;
};

TEST_F(Pacing, PingPongAndSpacedMessagesGoAtOnce) {
  for (int i = 0; i < 100; ++i, polls += 2) ASSERT_FALSE(send(20ns));
  for (int i = 0; i < 100; ++i) ASSERT_FALSE(send(5us));
}

TEST_F(Pacing, ABurstOverManyChannelsIsPackedFromTheThirdMessageOnEach) {
  for (int round = 0; round < 3; ++round) {
    for (size_t channel = 0; channel < runs.size(); ++channel) {
      ASSERT_EQ(send(20ns, channel), round == 2);
    }
  }
}

TEST_F(Pacing, AFrameOutlastsAFewPollsOnlyIfTheProgramPollsAfterEachSend) {
  const auto spared = [&](uint32_t operations) {
    return transport::Pacer<TestClock>::spares(runs[0], operations, ++polls);
  };
  sent_alone_in_a_burst();
  EXPECT_FALSE(spared(1));
  ASSERT_TRUE(send(20ns));
  uint32_t operations = 1;
  while (spared(operations)) ++operations;
  EXPECT_EQ(operations, 8U);
  ASSERT_TRUE(send(20ns));
  EXPECT_TRUE(spared(1));
  EXPECT_FALSE(spared(1));  // The program waits.
  EXPECT_FALSE(send(20ns));
}

TEST_F(Pacing, APauseBeginsANewBurst) {
  sent_alone_in_a_burst();
  EXPECT_FALSE(send(1ms));
  EXPECT_FALSE(send(20ns));
  EXPECT_TRUE(send(20ns));
}

TEST_F(Pacing, ABurstIsPackedUnlessTheProgramLeftOneWaiting) {
  EXPECT_EQ(sent_alone_in_a_burst(), 2);
  pacer.send_packed(runs[0], 1, false, [] {});
  EXPECT_EQ(sent_alone_in_a_burst(), 2);
  const auto leave_waiting = [&] {
    TestClock::time += 1ms;
    pacer.send_packed(runs[0], 1, false, [] {});
    return sent_alone_in_a_burst() - 1;
  };
  for (const int penalty : {4, 16, 64, 256, 256}) EXPECT_EQ(leave_waiting(), penalty);
  for (int i = 0; i < 256; ++i) sent_alone_in_a_burst();
  EXPECT_EQ(sent_alone_in_a_burst(), 2);
  for (int i = 0; i < 256; ++i) pacer.send_packed(runs[0], 1, false, [] {});
  EXPECT_EQ(leave_waiting(), 4);
}

}  // namespace
}  // namespace rebound::recovery
