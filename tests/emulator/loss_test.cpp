// What a reset does to work in flight.
#include <gtest/gtest.h>

#include <algorithm>

#include "outage.hpp"

namespace emulator_test {
namespace {

constexpr uint32_t kRequests = 2048;
constexpr uint32_t kSize = 200;

Shape on(const char* device) {
  return {.device = device, .memory = kRequests * kSize, .depth = 2 * kRequests};
}

/// Requests that carry consecutive ranges of a pattern into zeroed memory, until a reset of hns_0.
/// So the bytes that have landed can be counted.
class Flow {
 public:
  /// Pushes with a WRITE and a SEND in turn, or pulls with READs.
  Flow(const char* from, const char* to, bool pulls = false)
      : pair(on(from), on(to)), failing(from == std::string("hns_0") ? pair.a : pair.b) {
    start_traffic(pair);
    Node& requester = pulls ? pair.b : pair.a;
    for (uint32_t i = 1; i < kRequests; i += 2) pair.b.post_receive(i * kSize, kSize);
    uint32_t posted = 0;
    EXPECT_TRUE(eventually([&] {
      count_acks(requester);
      if (!is_healthy(failing)) return true;
      acked_before_reset = acked;
      if (posted == kRequests) return false;
      const ibv_wr_opcode push = posted % 2 == 0 ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
      requester.post(pulls ? IBV_WR_RDMA_READ : push, posted++ * kSize, kSize);
      return false;
    }));
  }

  void count_acks(const Node& requester) {
    acked += std::ranges::count(drain(requester.send_cq.get()), IBV_WC_SUCCESS, &ibv_wc::status);
  }

  size_t landed() const { return pair.b.memory.size() - std::ranges::count(pair.b.memory, 0); }

  /// Waits out the reset, checks what always holds, and returns how many bytes landed.
  size_t settle() {
    await_removal(failing);
    const Bytes at_eio = pair.b.memory;
    await_return("hns_0");
    EXPECT_TRUE(pair.b.memory == at_eio) << "memory changed after EIO";
    const size_t size = landed();
    EXPECT_TRUE(pair.b.bytes(0, size) == pair.a.bytes(0, size)) << "more than a suffix was lost";
    for (const ibv_wc& arrival : drain(pair.b.receive_cq.get())) {
      if (arrival.status != IBV_WC_SUCCESS) continue;
      EXPECT_EQ(arrival.wr_id, (2 * reported++ + 1) * kSize);
      EXPECT_LE(arrival.wr_id + kSize, size);
    }
    return size;
  }

  Pair pair;
  Node& failing;
  size_t acked = 0;
  size_t acked_before_reset = 0;
  size_t reported = 0;
};

/// Whether more lands after the flow has noticed the reset and `react` has returned.
bool lands_late(
    Flow&& flow, const std::function<void(Node& target)>& react = [](Node&) {}) {
  react(flow.pair.b);
  const size_t before = flow.landed();
  return flow.settle() > before;
}

TEST(Loss, AcknowledgedWorkIsLost) {
  for (const char* sender : {"hns_0", "hns_1"}) {
    EXPECT_TRUE(in_some_reset([&] {
      Flow flow(sender, "hns_0");
      return flow.acked_before_reset * kSize > flow.settle();
    }));
  }
}

TEST(Loss, TheCutFallsInsideARequest) {
  EXPECT_TRUE(in_some_reset([] { return Flow("hns_0", "hns_0").settle() % kSize != 0; }));
}

TEST(Loss, WorkLandsWithNoCompletionOnEitherSide) {
  EXPECT_TRUE(in_some_reset([] {
    Flow flow("hns_0", "hns_0");
    const size_t whole = flow.settle() / kSize;
    flow.count_acks(flow.pair.a);
    return whole / 2 > flow.reported && whole > flow.acked;
  }));
}

TEST(Loss, WritesAndReadResponsesLandLate) {
  EXPECT_TRUE(in_some_reset([] { return lands_late(Flow("hns_0", "hns_0")); }));
  EXPECT_TRUE(in_some_reset([] { return lands_late(Flow("hns_1", "hns_0", true)); }));
}

TEST(Loss, WorkLandsAfterAFalseDestroy) {
  EXPECT_TRUE(in_some_reset([] {
    return lands_late(Flow("hns_0", "hns_0"), [](Node& target) {
      EXPECT_EQ(ibv_destroy_qp(target.qp.release()), 0);
      EXPECT_EQ(ibv_dereg_mr(target.region.release()), 0);
    });
  }));
}

TEST(Loss, TheSourceIsReadLate) {
  EXPECT_TRUE(in_some_reset([] {
    Flow flow("hns_0", "hns_1");
    std::ranges::fill(flow.pair.a.memory, 0xff);
    await_removal(flow.failing);
    return std::ranges::count(flow.pair.b.memory, 0xff) > 0;
  }));
}

TEST(Loss, NothingLandsAfterADestroyOnAHealthyTarget) {
  int resets = 0;
  EXPECT_TRUE(in_some_reset([&] {
    EXPECT_FALSE(lands_late(Flow("hns_0", "hns_1"), [](Node& target) { target.qp.reset(); }));
    return ++resets == 5;
  }));
}

TEST(Loss, AHealthyTargetHasAllThatItAcknowledged) {
  int resets = 0;
  EXPECT_TRUE(in_some_reset([&] {
    Flow flow("hns_0", "hns_1");
    const size_t whole = flow.settle() / kSize;
    EXPECT_LE(flow.acked, whole);
    EXPECT_EQ(flow.reported, whole / 2);
    return ++resets == 5;
  }));
}

TEST(Loss, AHealthyPeerGetsOnlyATimeout) {
  EXPECT_TRUE(in_some_reset([] {
    Pair pair({.device = "hns_1"}, Shape{});
    start_traffic(pair);
    await_reset(pair.b);
    pair.a.post(IBV_WR_RDMA_WRITE, 0, 1);
    EXPECT_EQ(pair.a.sent().status, IBV_WC_RETRY_EXC_ERR);
    await_removal(pair.b);
    await_return("hns_0");
    EXPECT_EQ(poll_events(pair.a.context->async_fd), 0);
    EXPECT_EQ(port_state(pair.a.context.get()), IBV_PORT_ACTIVE);
    return true;
  }));
}

}  // namespace
}  // namespace emulator_test
