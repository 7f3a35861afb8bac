// What a healthy device refuses, and how it says so.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "node.hpp"

namespace emulator_test {
namespace {

using Clock = std::chrono::steady_clock;

/// Posts a WRITE that `spoil` has made illegal, and expects both ends to report it.
void expect_access_error(const std::function<void(Node& target, ibv_send_wr& work)>& spoil,
                         const Tuning& tuning = {}) {
  auto [a, b] = Pair({}, tuning);
  b.post_receive(0, 1);
  ibv_send_wr work = a.request(IBV_WR_RDMA_WRITE, 0, 100);
  spoil(b, work);
  a.post(work);
  EXPECT_EQ(a.sent().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b.async_event(), IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(b.received().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(b.memory, Bytes(b.memory.size()));
}

TEST(Checks, RemoteKey) {
  expect_access_error([](Node&, ibv_send_wr& work) { work.wr.rdma.rkey += 1; });
  expect_access_error([](Node&, ibv_send_wr& work) { work.wr.rdma.rkey = 0xffffff00; });
  expect_access_error([](Node& target, ibv_send_wr&) { target.region.reset(); });
  // The sender's own key is valid on this device, but in another domain.
  expect_access_error([](Node&, ibv_send_wr& work) {
    work.wr.rdma = {work.sg_list->addr, work.sg_list->lkey};
  });
}

TEST(Checks, RemoteBounds) {
  expect_access_error([](Node&, ibv_send_wr& work) { work.wr.rdma.remote_addr -= 1; });
  expect_access_error([](Node& target, ibv_send_wr& work) {
    work.wr.rdma.remote_addr += target.memory.size() - 99;
  });
}

TEST(Checks, RemoteRights) {
  expect_access_error([](Node& target, ibv_send_wr& work) {
    target.region = target.register_memory(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    work.wr.rdma.rkey = target.region->rkey;
  });
  expect_access_error([](Node&, ibv_send_wr&) {}, {.rights = IBV_ACCESS_REMOTE_READ});
}

TEST(Checks, ALocalErrorFlushesWhatFollows) {
  auto [a, b] = Pair();
  a.post(IBV_WR_RDMA_WRITE, a.memory.size() - 1, 2);
  a.post(IBV_WR_RDMA_WRITE, 1, 1);
  EXPECT_EQ(a.sent().status, IBV_WC_LOC_PROT_ERR);
  a.post(IBV_WR_RDMA_WRITE, 2, 1);
  for (const uint64_t id : {1, 2}) {
    const ibv_wc flushed = a.sent();
    EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(flushed.wr_id, id);
  }
  EXPECT_EQ(b.memory, Bytes(b.memory.size()));
}

TEST(Checks, AReceiveMustHoldTheMessage) {
  auto [a, b] = Pair();
  b.post_receive(0, 9);
  a.post(IBV_WR_SEND, 0, 10);
  EXPECT_EQ(b.received().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(a.sent().status, IBV_WC_REM_INV_REQ_ERR);
}

TEST(Checks, AReceiveMustLieInItsRegionHoweverShortTheMessage) {
  auto [a, b] = Pair();
  b.post_receive(1, static_cast<uint32_t>(b.memory.size()));
  a.post(IBV_WR_SEND, 0, 1);
  EXPECT_EQ(b.received().status, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(a.sent().status, IBV_WC_REM_OP_ERR);
}

TEST(Checks, AnAtomicMustBeAligned) {
  auto [a, b] = Pair();
  a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 8);
  EXPECT_EQ(a.sent().status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(b.async_event(), IBV_EVENT_QP_REQ_ERR);
}

TEST(Checks, AWrongPsnIsRetriedAndThenFails) {
  auto [a, b] = Pair({}, {.send_psn = 5, .timeout = 11, .retries = 3});
  const auto start = Clock::now();
  a.post(IBV_WR_RDMA_WRITE, 0, 100);
  EXPECT_EQ(a.sent().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(Clock::now() - start, 4 * 4096ns * (1 << 11));
  EXPECT_EQ(b.memory, Bytes(b.memory.size()));
}

TEST(Checks, BothEndsNeedOneRoceVersionFamilyAndMtu) {
  for (const Shape& other :
       {Shape{.gid_index = 2}, Shape{.gid_index = 5}, Shape{.mtu = IBV_MTU_1024}}) {
    auto [a, b] = Pair(Shape{}, other);
    a.post(IBV_WR_RDMA_WRITE, 0, 100);
    EXPECT_EQ(a.sent().status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(b.memory, Bytes(b.memory.size()));
  }
}

TEST(Checks, AnEmptyGidEntryIsNoSource) {
  Node node({.gid_index = 6});
  ibv_gid_entry entry{};
  EXPECT_EQ(ibv_query_gid_ex(node.context.get(), 1, 6, &entry, 0), ENODATA);
  EXPECT_ANY_THROW(node.connect(Node().address()));
}

TEST(Checks, ARetryReachesAQpThatConnectsLate) {
  Node a;
  Node b;
  a.memory[0] = 1;
  a.connect(b.address(), {.timeout = 18, .retries = 7});
  a.post(IBV_WR_RDMA_WRITE, 0, 1);
  b.connect(a.address());
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory[0], 1);
}

TEST(Checks, RnrRetriesRunOut) {
  auto [a, b] = Pair({}, {.rnr_retries = 3, .rnr_timer = 20});
  const auto start = Clock::now();
  a.post(IBV_WR_SEND, 0, 1);
  EXPECT_EQ(a.sent().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_GE(Clock::now() - start, 3 * 10240us);
}

TEST(Checks, RnrHoldsBackLaterWorkUntilAReceiveIsPosted) {
  auto [a, b] = Pair({.memory = 300'000});
  a.post(IBV_WR_SEND, 0, 200'000);
  a.post(IBV_WR_RDMA_WRITE, 200'000, 100'000);
  std::this_thread::sleep_for(20ms);
  EXPECT_TRUE(drain(a.send_cq.get()).empty());
  EXPECT_EQ(b.memory, Bytes(b.memory.size()));

  b.post_receive(0, 200'000);
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory, a.memory);
}

TEST(Checks, RegistrationNeedsMappedMemoryWithTheRights) {
  const Node node;
  const size_t page = getpagesize();
  auto* memory =
      static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  munmap(memory + page, page);
  const auto error = [&](size_t size, unsigned rights) {
    return Region(ibv_reg_mr(node.domain.get(), memory, size, rights)) ? 0 : errno;
  };
  EXPECT_EQ(error(page + 1, IBV_ACCESS_REMOTE_READ), EFAULT);
  EXPECT_EQ(error(page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(error(page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(error(page, IBV_ACCESS_REMOTE_READ), 0);
  munmap(memory, page);
}

TEST(Checks, AKeyIsTheLowestFreeIndex) {
  Node node;
  std::vector<Region> regions;
  for (uint32_t index = 2; index < 10'002; ++index) {
    regions.push_back(node.register_memory(kAllRights));
    ASSERT_EQ(regions.back()->rkey, index << 8);
  }
  regions[5000].reset();
  EXPECT_EQ(node.register_memory(kAllRights)->rkey, 5002U << 8);
}

TEST(Checks, ObjectsInUseAndSkippedStatesAreRefused) {
  const Node node({.shared_receives = true});
  EXPECT_EQ(ibv_dealloc_pd(node.domain.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(node.send_cq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(node.srq.get()), EBUSY);
  EXPECT_EQ(node.move_to(IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(node.move_to(IBV_QPS_INIT), EINVAL);  // Its attributes are missing.
}

TEST(Checks, NothingLandsAfterADestroyOrDeregistration) {
  constexpr uint32_t kSize = 4 << 20;
  for (int round = 0; round < 10; ++round) {
    Pair pair({.memory = kSize});
    std::atomic<bool> flowing = false;
    std::jthread writer([&] {
      do {
        pair.a.post(IBV_WR_RDMA_WRITE, 0, kSize);
        flowing = true;
      } while (pair.a.sent().status == IBV_WC_SUCCESS);
    });
    EXPECT_TRUE(eventually([&] { return flowing.load(); }));
    round % 2 == 0 ? pair.b.qp.reset() : pair.b.region.reset();
    pair.b.memory.back() = 0;
    writer.join();
    EXPECT_EQ(pair.b.memory.back(), 0);
  }
}

}  // namespace
}  // namespace emulator_test
