// What each verb does in each stage of a reset, and what each flavour's reset page shows.
#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <filesystem>
#include <future>

#include "outage.hpp"

namespace emulator_test {
namespace {

int query_qp(const Node& node, ibv_qp_state* state = nullptr) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  const int error = ibv_query_qp(node.qp.get(), &attributes, IBV_QP_STATE, &initial);
  if (state != nullptr) *state = attributes.qp_state;
  return error;
}

int register_error(Node& node) {
  return node.register_memory(kAllRights) ? 0 : errno;
}

int create_qp_error(const Node& node) {
  return decltype(node.qp)(node.create_qp()) ? 0 : errno;
}

/// Runs `body` on a pair as soon as its device is in reset, until it returns true.
bool once_reset(const std::function<bool(Node& a, Node& b)>& body) {
  return in_some_reset([&] {
    Pair pair;
    start_traffic(pair);
    pair.b.post_receive(0, 1);
    ibv_req_notify_cq(pair.b.receive_cq.get(), 0);
    await_reset(pair.a);
    return body(pair.a, pair.b);
  });
}

TEST(Stages, UntilRemovalTheDeviceIsListedButDown) {
  EXPECT_TRUE(once_reset([](Node& a, Node& b) {
    const int probe = mmap_error(a.context->cmd_fd);
    const ibv_port_state port = port_state(a.context.get());
    const int open_error = open_device("hns_0") ? 0 : errno;
    const int create_error = create_qp_error(a);
    const int events = poll_events(b.context->async_fd) | poll_events(b.channel->fd);
    // The node goes just before the contexts do.
    if (open_error == ENODEV || is_gone(a)) return false;
    EXPECT_EQ(probe, EPERM);
    EXPECT_EQ(port, IBV_PORT_DOWN);
    EXPECT_EQ(open_error, EAGAIN);
    EXPECT_NE(create_error, 0);
    EXPECT_EQ(events, 0);
    return true;
  }));
}

TEST(Stages, InStageACommandsStillWork) {
  EXPECT_TRUE(once_reset([](Node& a, Node&) {
    const int registered = register_error(a);
    const int modified = a.move_to(IBV_QPS_ERR);
    ibv_qp_state state{};
    if (query_qp(a, &state) != 0) return false;
    EXPECT_EQ(registered, 0);
    EXPECT_EQ(modified, 0);
    EXPECT_EQ(state, IBV_QPS_ERR);
    return true;
  }));
}

TEST(Stages, InStageCCommandsSucceedFalsely) {
  EXPECT_TRUE(once_reset([](Node& a, Node&) {
    const int queried = query_qp(a);  // It waits for stage B to end.
    const int modified = a.move_to(IBV_QPS_ERR);
    const int registered = register_error(a);
    if (queried == 0 || is_gone(a)) return false;
    EXPECT_EQ(queried, EINVAL);
    return modified == 0 && registered == 0;
  }));
}

TEST(Stages, DoorbellsAreLostAndNothingIsFlushed) {
  EXPECT_TRUE(once_reset([](Node& a, Node& b) {
    ibv_send_wr work = a.request(IBV_WR_SEND, 0, 1);
    ibv_send_wr* bad = nullptr;
    int error = 0;
    for (int i = 0; i < 100 && error == 0; ++i) error = ibv_post_send(a.qp.get(), &work, &bad);
    EXPECT_EQ(error, ENOMEM);
    a.move_to(IBV_QPS_ERR);
    b.move_to(IBV_QPS_ERR);
    await_removal(a);
    EXPECT_TRUE(drain(a.send_cq.get()).empty());
    EXPECT_TRUE(drain(b.receive_cq.get()).empty());
    EXPECT_EQ(b.memory[0], 0);
    return true;
  }));
}

TEST(Stages, AfterRemovalOnlyDestroysSucceed) {
  EXPECT_TRUE(once_reset([](Node& a, Node&) {
    await_removal(a);
    EXPECT_EQ(mmap_error(a.context->cmd_fd), EIO);
    EXPECT_EQ(port_state(a.context.get()), IBV_PORT_NOP);
    EXPECT_EQ(create_qp_error(a), EIO);
    EXPECT_EQ(register_error(a), EIO);
    EXPECT_EQ(a.move_to(IBV_QPS_ERR), EIO);
    EXPECT_EQ(query_qp(a), EIO);
    EXPECT_EQ(ibv_destroy_qp(a.qp.release()), 0);
    EXPECT_EQ(ibv_dereg_mr(a.region.release()), 0);
    EXPECT_EQ(ibv_destroy_cq(a.send_cq.release()), 0);
    EXPECT_EQ(ibv_dealloc_pd(a.domain.release()), 0);
    return true;
  }));
}

TEST(Stages, EioComesBeforeTheOneFatalEvent) {
  EXPECT_TRUE(once_reset([](Node& a, Node&) {
    await_removal(a);
    const bool event_came_later = poll_events(a.context->async_fd) == 0;
    EXPECT_EQ(a.async_event(), IBV_EVENT_DEVICE_FATAL);
    await_return("hns_0");
    EXPECT_EQ(poll_events(a.context->async_fd), 0);
    return event_came_later;
  }));
}

TEST(Stages, AChannelGivesItsQueuedEventsAndThenEio) {
  EXPECT_TRUE(in_some_reset([] {
    Pair pair;
    Node& b = pair.b;
    start_traffic(pair);
    ibv_req_notify_cq(b.receive_cq.get(), 0);
    b.post_receive(0, 1);
    pair.a.post(IBV_WR_SEND, 0, 1);
    if (poll_events(b.channel->fd) == 0) await_reset(b);
    if (poll_events(b.channel->fd) != POLLIN) return false;

    EXPECT_TRUE(eventually([&] { return (poll_events(b.channel->fd) & POLLERR) != 0; }));
    ibv_cq* cq = nullptr;
    void* unused = nullptr;
    EXPECT_EQ(ibv_get_cq_event(b.channel.get(), &cq, &unused), 0);
    if (cq != nullptr) ibv_ack_cq_events(cq, 1);
    EXPECT_EQ(ibv_get_cq_event(b.channel.get(), &cq, &unused), -1);
    EXPECT_EQ(errno, EIO);
    return true;
  }));
}

TEST(Stages, TheDeviceVanishesAndReturnsInSteps) {
  EXPECT_TRUE(once_reset([](Node& a, Node&) {
    await_removal(a);
    const bool was_missing =
        access("/dev/infiniband/uverbs0", F_OK) != 0 && !open_device("hns_0") && errno == ENODEV;
    bool was_refused = false;
    Context fresh;
    EXPECT_TRUE(eventually([&] {
      fresh = open_device("hns_0");
      was_refused = was_refused || (!fresh && errno == EAGAIN);
      return fresh != nullptr;
    }));
    const bool was_down = port_state(fresh.get()) == IBV_PORT_DOWN;
    EXPECT_TRUE(eventually([&] { return port_state(fresh.get()) != IBV_PORT_DOWN; }));
    const int events = poll_events(fresh->async_fd);
    if (port_state(fresh.get()) != IBV_PORT_ACTIVE) return false;
    EXPECT_EQ(events, 0);
    EXPECT_NE(fresh->device, a.context->device);
    return was_missing && was_refused && was_down;
  }));
}

TEST(Stages, NumbersAreReusedThoughTheOldObjectsRemain) {
  EXPECT_TRUE(once_reset([](Node& a, Node&) {
    await_removal(a);
    await_return("hns_0");
    const Node fresh;
    EXPECT_EQ(fresh.qp->qp_num, a.qp->qp_num);
    EXPECT_EQ(fresh.region->rkey, a.region->rkey);
    return true;
  }));
}

/// Needs resets whose stage B lasts for seconds.
TEST(LongReset, InStageBCommandsWaitASecondAndFail) {
  EXPECT_TRUE(once_reset([](Node& a, Node& b) {
    int queried = 0;
    EXPECT_TRUE(eventually([&] { return (queried = query_qp(a)) != 0; }));
    const auto start = std::chrono::steady_clock::now();
    auto modified = std::async(std::launch::async, [&] { return a.move_to(IBV_QPS_ERR); });
    auto destroyed = std::async(std::launch::async, [&] { return ibv_destroy_qp(b.qp.release()); });
    EXPECT_EQ(destroyed.get(), 0);
    const auto waited = std::chrono::steady_clock::now() - start;
    const int modify_error = modified.get();
    if (register_error(a) != EBUSY) return false;
    EXPECT_EQ(queried, EINVAL);
    EXPECT_EQ(modify_error, EBUSY);
    EXPECT_GE(waited, 1s);
    // Tidying up would wait a second for each object.
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  }));
}

size_t count_descriptors(pid_t pid) {
  const std::filesystem::directory_iterator entries("/proc/" + std::to_string(pid) + "/fd");
  return std::distance(begin(entries), end(entries));
}

/// Needs very short resets.
TEST(ManyResets, LeaveNoDescriptorsBehind) {
  const size_t own = count_descriptors(getpid());
  const size_t supervisor = count_descriptors(getppid());
  for (int reset = 0; reset < 50; ++reset) {
    ASSERT_TRUE(once_reset([](Node&, Node&) { return true; }));
  }
  EXPECT_EQ(count_descriptors(getpid()), own);
  // One more watches this process.
  EXPECT_TRUE(eventually([&] { return count_descriptors(getppid()) <= supervisor + 1; }));
}

/// `key_offset` is 0 for a flavour with no page.
void expect_reset_page(size_t key_offset, uint64_t healthy) {
  int lives = 0;
  EXPECT_TRUE(in_some_reset([&] {
    Pair pair;
    start_traffic(pair);
    RawContext raw;
    require(raw.get_context() == 0, "context");
    for (size_t offset = 24; offset < 128; offset += 8) {
      EXPECT_EQ(raw.driver_word(offset), offset == key_offset ? uint64_t(getpagesize()) : 0);
    }
    if (key_offset != 0) raw.map_reset_page();
    const uint64_t before = key_offset != 0 ? raw.reset_page() : 0;
    const int second_context = raw.get_context();
    const int readable = mmap_error(raw.fd(), 1);
    const int writable = mmap_error(raw.fd(), 1, PROT_READ | PROT_WRITE);
    if (!is_healthy(pair.a)) return false;
    EXPECT_EQ(before, healthy);
    EXPECT_EQ(second_context, EINVAL);
    EXPECT_EQ(readable, key_offset != 0 ? 0 : EINVAL);
    EXPECT_EQ(writable, EINVAL);

    if (key_offset == 0) await_reset(pair.a);
    EXPECT_TRUE(key_offset == 0 || eventually([&] { return raw.reset_page() == 0; }));
    const int revoked = mmap_error(raw.fd(), 1);
    const int refused = RawContext().get_context();
    if (is_gone(pair.a)) return false;
    EXPECT_EQ(revoked, EPERM);
    EXPECT_EQ(refused, EAGAIN);

    await_removal(pair.a);
    await_return("hns_0");
    EXPECT_EQ(mmap_error(raw.fd(), 1), EIO);
    EXPECT_TRUE(key_offset == 0 || raw.reset_page() == 0);
    return ++lives == 2;
  }));
}

TEST(Flavor, upstream) {
  expect_reset_page(0, 0);
}

TEST(Flavor, proposal) {
  expect_reset_page(32, 1);
}

TEST(Flavor, openeuler) {
  expect_reset_page(48, 0xffffffff00000000);
}

}  // namespace
}  // namespace emulator_test
