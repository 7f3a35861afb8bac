// Data moves as the verbs say, on healthy devices.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <cstring>

#include "emulator/probe.hpp"
#include "node.hpp"

namespace emulator_test {
namespace {

TEST(Transfer, SendGathersAndScattersAcrossDevices) {
  auto [a, b] = Pair({}, {.device = "hns_1"});
  b.post_receive(7, {b.range(0, 10), b.range(100, 0), b.range(200, 9000)});
  ibv_sge parts[] = {a.range(0, 3), a.range(3, 20), a.range(23, 5000), a.range(5023, 77)};
  ibv_send_wr work = a.request(IBV_WR_SEND_WITH_IMM, 0, 0);
  work.sg_list = parts;
  work.num_sge = 4;
  work.imm_data = htonl(0xc0ffee);
  a.post(work);

  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  const ibv_wc arrival = b.received();
  EXPECT_EQ(arrival.wr_id, 7U);
  EXPECT_EQ(arrival.byte_len, 5100U);
  EXPECT_EQ(ntohl(arrival.imm_data), 0xc0ffeeU);
  EXPECT_EQ(b.bytes(0, 10), a.bytes(0, 10));
  EXPECT_EQ(b.bytes(10, 190), Bytes(190));
  EXPECT_EQ(b.bytes(200, 5090), a.bytes(10, 5090));
}

TEST(Transfer, InlineDataNeedsNoKey) {
  for (const uint32_t length : {0, 1, 8, 9, 32, 33, 64}) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
      auto [a, b] = Pair({.type = type});
      const uint32_t header = type == IBV_QPT_UD ? sizeof(ibv_grh) : 0;
      b.post_receive(0, 200);
      ibv_send_wr work = a.request(IBV_WR_SEND, 0, length);
      work.sg_list->lkey = 0;
      work.send_flags |= IBV_SEND_INLINE;
      a.post(work);
      EXPECT_EQ(b.received().byte_len, header + length);
      EXPECT_EQ(b.bytes(header, length), a.bytes(0, length)) << length << " bytes";
    }
  }
}

TEST(Transfer, WriteWithImmediateTakesAReceive) {
  auto [a, b] = Pair();
  b.post_receive(1, std::vector<ibv_sge>{});
  a.post(IBV_WR_RDMA_WRITE_WITH_IMM, 50, 6000);
  const ibv_wc arrival = b.received();
  EXPECT_EQ(arrival.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(arrival.byte_len, 6000U);
  EXPECT_EQ(b.bytes(50, 6000), a.bytes(50, 6000));
}

TEST(Transfer, ReadFetchesRemoteMemory) {
  auto [a, b] = Pair();
  b.post(IBV_WR_RDMA_READ, 5, 9000);
  const ibv_wc done = b.sent();
  EXPECT_EQ(done.opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(done.byte_len, 9000U);
  EXPECT_EQ(b.bytes(5, 9000), a.bytes(5, 9000));
}

TEST(Transfer, AtomicsReturnTheOldValue) {
  Pair pair;
  const auto apply = [&a = pair.a](ibv_wr_opcode opcode, uint64_t operand, uint64_t swap) {
    ibv_send_wr work = a.request(opcode, 8, 8);
    work.wr.atomic.compare_add = operand;
    work.wr.atomic.swap = swap;
    a.post(work);
    EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
    uint64_t old = 0;
    std::memcpy(&old, &a.memory[8], sizeof old);
    return old;
  };
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 77), 5U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 99), 5U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 99U);
}

TEST(Transfer, RingsAndTheirCountersWrap) {
  for (const bool shared : {false, true}) {
    auto [a, b] = Pair({.shared_receives = shared, .cq_depth = 64});
    constexpr uint32_t kBatch = 50;
    for (uint32_t round = 0; round * kBatch < 70'000; ++round) {
      for (uint32_t i = 0; i < kBatch; ++i) b.post_receive(i, 1);
      for (uint32_t i = 0; i < kBatch; ++i) {
        a.memory[i] = static_cast<uint8_t>(round + i);
        ibv_send_wr work = a.request(IBV_WR_SEND, i, 1);
        if (i + 1 < kBatch) work.send_flags = 0;
        a.post(work);
      }
      ASSERT_EQ(a.sent().wr_id, kBatch - 1);
      for (uint32_t i = 0; i < kBatch; ++i) ASSERT_EQ(b.received().wr_id, i);
      ASSERT_EQ(b.bytes(0, kBatch), a.bytes(0, kBatch));
    }
  }
}

TEST(Transfer, AThousandQpsShareOneReceiveQueue) {
  auto [a, b] = Pair({.shared_receives = true, .depth = 1024});
  std::vector<decltype(a.qp)> used;
  for (uint32_t i = 0; i < 1000; ++i) b.post_receive(i, 1);
  for (uint32_t i = 0; i < 1000; ++i) {
    a.post(IBV_WR_SEND, i, 1);
    const ibv_wc arrival = b.received();
    ASSERT_EQ(arrival.wr_id, i);
    ASSERT_EQ(arrival.qp_num, b.qp->qp_num);
    for (Node* node : {&a, &b}) {
      used.push_back(std::move(node->qp));
      node->qp.reset(node->create_qp());
    }
    a.connect(b.address());
    b.connect(a.address());
  }
  EXPECT_EQ(b.bytes(0, 1000), a.bytes(0, 1000));
}

TEST(Transfer, EveryGidCarriesAConnection) {
  for (uint8_t gid = 0; gid < 6; ++gid) {
    auto [a, b] = Pair({.gid_index = gid}, {.device = "hns_1", .gid_index = gid});
    a.post(IBV_WR_RDMA_WRITE, 0, 100);
    EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS) << +gid;
    EXPECT_EQ(b.bytes(0, 100), a.bytes(0, 100)) << +gid;
  }
}

TEST(Transfer, ADatagramSaysWhereToReply) {
  for (uint8_t gid = 0; gid < 6; ++gid) {
    SCOPED_TRACE(+gid);
    auto [a, b] = Pair({.type = IBV_QPT_UD, .gid_index = gid},
                       {.device = "hns_1", .type = IBV_QPT_UD, .gid_index = gid});
    b.post_receive(0, 4200);
    a.post(IBV_WR_SEND, 0, 4096);
    ibv_wc arrival = b.received();
    EXPECT_EQ(arrival.src_qp, a.qp->qp_num);
    EXPECT_EQ(b.bytes(sizeof(ibv_grh), 4096), a.bytes(0, 4096));

    ibv_ah_attr back{};
    auto* header = reinterpret_cast<ibv_grh*>(b.memory.data());
    ASSERT_EQ(ibv_init_ah_from_wc(b.context.get(), 1, &arrival, header, &back), 0);
    EXPECT_EQ(std::memcmp(back.grh.dgid.raw, b.peer.gid.raw, sizeof(ibv_gid)), 0);
    EXPECT_EQ(back.grh.sgid_index, gid);
  }
}

TEST(Transfer, DatagramsAreDroppedWithoutAWord) {
  auto [a, b] = Pair({.type = IBV_QPT_UD});
  a.post(IBV_WR_SEND, 0, 1);  // No receive is posted.
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  b.post_receive(0, 100);
  ibv_send_wr work = a.request(IBV_WR_SEND, 0, 2);
  work.wr.ud.remote_qkey = kQueueKey + 1;
  a.post(work);
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  a.post(IBV_WR_SEND, 0, 3);
  EXPECT_EQ(b.received().byte_len, sizeof(ibv_grh) + 3);
}

TEST(Transfer, AQpWorksAgainAfterAReturnToReset) {
  auto [a, b] = Pair({.cq_depth = 64});
  // The provider deletes the unpolled CQEs, which must not count towards an overflow.
  for (uint32_t round = 0; round < 200; ++round) {
    b.post_receive(round, 1);
    a.post(IBV_WR_SEND, round, 1);
    ASSERT_EQ(a.move_to(IBV_QPS_RESET), 0);
    ASSERT_EQ(b.move_to(IBV_QPS_RESET), 0);
    a.connect(b.address());
    b.connect(a.address());
  }
  a.post(IBV_WR_RDMA_WRITE, 200, 1);
  EXPECT_EQ(a.sent().wr_id, 200U);
  EXPECT_EQ(b.bytes(0, 201), a.bytes(0, 201));
}

/// Wire bytes of one request and its answer. Over IPv4, each packet has 62 beside its own headers.
uint64_t wire_bytes(ibv_wr_opcode opcode, uint32_t length, const Shape& shape = {}) {
  auto [a, b] = Pair(shape);
  b.post_receive(0, 16384);
  const hns_emu::Counts before = hns_emu::counts();
  a.post(opcode, 0, length);
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(hns_emu::counts().payload_bytes - before.payload_bytes, length);
  return hns_emu::counts().wire_bytes - before.wire_bytes;
}

TEST(Counts, WireBytesHoldHeadersPaddingAndAnswers) {
  EXPECT_EQ(wire_bytes(IBV_WR_SEND, 5), 62 + 8 + 66U);
  EXPECT_EQ(wire_bytes(IBV_WR_SEND, 4097), 2 * 62 + 4100 + 66U);
  EXPECT_EQ(wire_bytes(IBV_WR_SEND, 4096, {.mtu = IBV_MTU_1024}), 4 * 62 + 4096 + 66U);
  EXPECT_EQ(wire_bytes(IBV_WR_SEND, 8, {.gid_index = 5}), 82 + 8 + 86U);
  EXPECT_EQ(wire_bytes(IBV_WR_SEND, 8, {.type = IBV_QPT_UD}), 70 + 8U);
  EXPECT_EQ(wire_bytes(IBV_WR_RDMA_WRITE, 8), 78 + 8 + 66U);
  EXPECT_EQ(wire_bytes(IBV_WR_RDMA_WRITE_WITH_IMM, 8), 82 + 8 + 66U);
  EXPECT_EQ(wire_bytes(IBV_WR_RDMA_READ, 8), 78 + 66 + 8U);
  EXPECT_EQ(wire_bytes(IBV_WR_RDMA_READ, 12288), 78 + 66 + 62 + 66 + 12288U);
  EXPECT_EQ(wire_bytes(IBV_WR_ATOMIC_FETCH_AND_ADD, 8), 90 + 74U);
}

TEST(Counts, AChainIsOneDoorbellAndOutlivesItsQp) {
  for (const bool shared : {false, true}) {
    hns_emu::Counts expected = hns_emu::counts();
    {
      auto [a, b] = Pair({.shared_receives = shared});
      ibv_sge range = b.range(0, 8);
      ibv_recv_wr second{.sg_list = &range, .num_sge = 1};
      ibv_recv_wr first{.next = &second, .sg_list = &range, .num_sge = 1};
      ibv_recv_wr* bad = nullptr;
      ASSERT_EQ(shared ? ibv_post_srq_recv(b.srq.get(), &first, &bad)
                       : ibv_post_recv(b.qp.get(), &first, &bad),
                0);
      ibv_send_wr signalled = a.request(IBV_WR_SEND, 0, 8);
      ibv_send_wr silent = signalled;
      silent.send_flags = 0;
      silent.next = &signalled;
      a.post(silent);
      EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
    }
    expected.send_requests += 2;
    expected.receive_requests += 2;
    expected.send_doorbells += 1;
    expected.receive_doorbells += 1;
    expected.completions += 3;
    expected.payload_bytes += 16;
    expected.wire_bytes += uint64_t{2} * (62 + 8 + 66);
    expected.most_qps = 2;
    EXPECT_EQ(hns_emu::counts(), expected);
  }
}

}  // namespace
}  // namespace emulator_test
