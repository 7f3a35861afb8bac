// The other chip, the other kernels, and openEuler's provider. CMakeLists.txt has their options.
#include <gtest/gtest.h>

#include <set>
#include <system_error>

#include "outage.hpp"

namespace emulator_test {
namespace {

ibv_device_attr attributes_of(const Node& node) {
  ibv_device_attr attributes{};
  require(ibv_query_device(node.context.get(), &attributes) == 0, "query");
  return attributes;
}

TEST(Hip08, HasNoDatagramsAndLittleInlineSpace) {
  auto [a, b] = Pair();
  EXPECT_EQ(attributes_of(a).hw_ver, 0x100U);
  EXPECT_THROW(Node({.type = IBV_QPT_UD}), std::system_error);
  for (const uint32_t length : {32, 33}) {
    ibv_send_wr work = a.request(IBV_WR_RDMA_WRITE, 0, length);
    work.send_flags |= IBV_SEND_INLINE;
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(a.qp.get(), &work, &bad) == 0, length == 32);
  }
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.bytes(0, 32), a.bytes(0, 32));
}

TEST(Hip08, ItsShortCqesAndEndedReceiveListsWrap) {
  for (const bool shared : {false, true}) {
    auto [a, b] = Pair({.shared_receives = shared, .cq_depth = 64});
    for (size_t offset = 0; offset < 200; ++offset) {
      b.post_receive(offset, 1);
      a.post(IBV_WR_SEND, offset, 1);
      ASSERT_EQ(a.sent().wr_id, offset);
      ASSERT_EQ(b.received().wr_id, offset);
    }
    EXPECT_EQ(b.bytes(0, 200), a.bytes(0, 200));
  }
}

TEST(Hip08, AQpCanBeCreatedInStageAButTimesOutAfterB) {
  std::set<int> errors;
  EXPECT_TRUE(eventually([&] {
    const Node node;
    hns_emu::strike("reset", "hns_0", 40);
    await_reset(node);
    errors.insert(decltype(node.qp)(node.create_qp()) ? 0 : errno);
    errors.insert(decltype(node.qp)(node.create_qp()) ? 0 : errno);
    hns_emu::await_calm();
    return errors.contains(0) && errors.contains(ETIMEDOUT);
  }));
}

TEST(Hip08, DeregistrationSitsOutAShortReset) {
  Node node;
  hns_emu::strike("reset", "hns_0", 50);
  await_reset(node);
  EXPECT_EQ(ibv_dereg_mr(node.region.release()), 0);
  EXPECT_TRUE(is_gone(node));
  hns_emu::await_calm();
}

TEST(NoSrq, IsSaidAndRefused) {
  EXPECT_EQ(attributes_of(Node()).max_srq, 0);
  EXPECT_THROW(Node({.shared_receives = true}), std::system_error);
}

int error_of_creating_qp(const Node& node) {
  return decltype(Node::qp)(node.create_qp()) ? 0 : errno;
}

TEST(MaxQp, IsSaidAndRefusedOnEachDeviceAlone) {
  auto [a, b] = Pair();
  Node last;
  EXPECT_EQ(attributes_of(a).max_qp, 3);
  const uint64_t refused = hns_emu::counts().refused_qps;
  EXPECT_EQ(error_of_creating_qp(a), ENOSPC);
  EXPECT_EQ(error_of_creating_qp(Node({.device = "hns_1"})), 0);
  last.qp.reset();
  EXPECT_EQ(error_of_creating_qp(a), 0);
  EXPECT_EQ(hns_emu::counts().most_qps, 3U);
  EXPECT_EQ(hns_emu::counts().refused_qps, refused + 1);
}

TEST(MaxQp, StartsAfreshAfterAReset) {
  const Node old[3];
  pass_through("reset");
  const Node fresh[3];
  EXPECT_EQ(error_of_creating_qp(fresh[0]), ENOSPC);
}

/// Whether a WRITE lands that is posted once the port is down, and `prepare` has run.
bool lands_in_reset(const std::function<void(Node& target)>& prepare) {
  auto [a, b] = Pair();
  hns_emu::strike("reset", "hns_0", 40);
  await_port_down(a);
  const int probe = mmap_error(a.context->cmd_fd);
  EXPECT_TRUE(probe == EINVAL || probe == EIO);
  prepare(b);
  a.post(IBV_WR_RDMA_WRITE, 0, 100);
  hns_emu::await_calm();
  return b.memory[0] != 0;
}

TEST(Kernel, LateRevocation) {
  EXPECT_TRUE(eventually([] { return lands_in_reset([](Node&) {}); }));
}

TEST(Kernel, EarlyFalseSuccess) {
  // Other kernels would act on these in stage A, and wait in stage B.
  for (int round = 0; round < 4; ++round) {
    Node node;
    const Fault reset("reset");
    await_port_down(node);
    const uint32_t key = node.region->rkey;
    node.region.reset();
    node.region = node.register_memory(kAllRights);
    ASSERT_TRUE(node.region);
    EXPECT_NE(node.region->rkey, key);
  }
  EXPECT_TRUE(eventually([] { return lands_in_reset([](Node& target) { target.qp.reset(); }); }));
}

TEST(Kernel, EarlyFatalAndAPageWithNoKey) {
  const Node node;
  RawContext raw;
  ASSERT_EQ(raw.get_context(), 0);
  EXPECT_EQ(raw.driver_word(32) | raw.driver_word(48), 0U);
  raw.map_reset_page();
  EXPECT_EQ(raw.reset_page(), 0U);
  {
    const Fault reset("reset");
    EXPECT_EQ(node.async_event(), IBV_EVENT_DEVICE_FATAL);
    EXPECT_FALSE(is_gone(node));
    EXPECT_EQ(raw.reset_page(), 1U);
  }
  EXPECT_EQ(node.async_event(), IBV_EVENT_DEVICE_FATAL);
}

TEST(Kernel, AFreedPageReadsAsAnything) {
  std::set<uint64_t> values;
  EXPECT_TRUE(eventually([&] {
    RawContext raw;
    EXPECT_EQ(raw.get_context(), 0);
    EXPECT_NE(raw.driver_word(48), 0U);
    raw.map_reset_page();
    EXPECT_EQ(raw.reset_page(), 0U);
    {
      const Fault reset("reset");
      EXPECT_TRUE(eventually([&] { return raw.reset_page() == 1; }));
    }
    values.insert(raw.reset_page());
    return values.contains(0) && values.size() >= 3;
  }));
}

TEST(Kernel, PortEvents) {
  const Node node;
  pass_through("port-flap");
  pass_through("reset");
  for (const ibv_event_type event :
       {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR, IBV_EVENT_DEVICE_FATAL}) {
    EXPECT_EQ(node.async_event(), event);
  }
}

/// The ids of the completions that are there now, all of which must be flushes.
std::vector<uint64_t> flushed(ibv_cq* cq, uint32_t qp_number) {
  std::vector<uint64_t> ids;
  for (const ibv_wc& completion : drain(cq)) {
    EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(completion.qp_num, qp_number);
    ids.push_back(completion.wr_id);
  }
  return ids;
}

TEST(Provider, FlushesWorkThatIsDoneAndThenDropsTheQueue) {
  auto [a, b] = Pair();
  for (size_t id = 0; id < 4; ++id) b.post_receive(id, 1);
  for (size_t id = 0; id < 3; ++id) {
    ibv_send_wr work = a.request(IBV_WR_SEND, id, 1);
    if (id == 2) work.send_flags = 0;
    a.post(work);
  }
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.received().status, IBV_WC_SUCCESS);
  pass_through("reset");
  EXPECT_EQ(b.bytes(0, 3), a.bytes(0, 3));
  EXPECT_EQ(flushed(a.send_cq.get(), a.qp->qp_num), (std::vector<uint64_t>{1, 2}));
  EXPECT_EQ(flushed(b.receive_cq.get(), b.qp->qp_num), (std::vector<uint64_t>{1, 2, 3}));
  a.post(IBV_WR_SEND, 0, 1);
  EXPECT_TRUE(drain(a.send_cq.get()).empty());
}

TEST(Provider, GivesSharedReceivesTheWrongIdsAndNumber) {
  auto [a, b] = Pair({.shared_receives = true});
  for (const size_t id : {10, 11}) b.post_receive(id, 1);
  a.post(IBV_WR_SEND, 0, 1);
  EXPECT_EQ(b.received().wr_id, 10U);
  b.post_receive(12, 1);  // into the first slot, at the third position
  pass_through("reset");
  EXPECT_EQ(flushed(b.receive_cq.get(), b.srq->handle), (std::vector<uint64_t>{11, 0}));
}

}  // namespace
}  // namespace emulator_test
