// Completion channels and async events.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <poll.h>
#include <sys/socket.h>

#include "emulator/nic/unique_fd.hpp"
#include "outage.hpp"

namespace emulator_test {
namespace {

/// Takes a completion event if there is one, without blocking.
bool take_event(const Node& node) {
  fcntl(node.channel->fd, F_SETFL, O_NONBLOCK);
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(node.channel.get(), &cq, &unused) != 0) {
    EXPECT_EQ(errno, EAGAIN);
    return false;
  }
  EXPECT_EQ(cq, node.receive_cq.get());
  ibv_ack_cq_events(cq, 1);
  return true;
}

void deliver(Pair& pair, unsigned flags = 0) {
  pair.b.post_receive(0, 1);
  ibv_send_wr work = pair.a.request(IBV_WR_SEND, 0, 1);
  work.send_flags |= flags;
  pair.a.post(work);
  EXPECT_EQ(pair.b.received().status, IBV_WC_SUCCESS);
}

bool becomes_readable(const Node& node) {
  return eventually([&] { return poll_events(node.channel->fd) == POLLIN; });
}

TEST(Events, EachArmingGivesOneEvent) {
  Pair pair;
  deliver(pair);
  EXPECT_FALSE(take_event(pair.b));

  ASSERT_EQ(ibv_req_notify_cq(pair.b.receive_cq.get(), 0), 0);
  EXPECT_FALSE(take_event(pair.b));
  deliver(pair);
  deliver(pair);
  EXPECT_TRUE(becomes_readable(pair.b));
  EXPECT_TRUE(take_event(pair.b));
  EXPECT_EQ(poll_events(pair.b.channel->fd), 0);
  EXPECT_FALSE(take_event(pair.b));
}

hns_emu::UniqueFd listen_to(int protocol) {
  hns_emu::UniqueFd fd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK, protocol));
  const sockaddr_nl first_group{.nl_family = AF_NETLINK, .nl_groups = 1};
  EXPECT_EQ(bind(fd.get(), reinterpret_cast<const sockaddr*>(&first_group), sizeof first_group), 0);
  return fd;
}

TEST(Events, NetlinkAnnouncesTheDeviceAndItsCarrier) {
  const hns_emu::UniqueFd uevents = listen_to(NETLINK_KOBJECT_UEVENT);
  const hns_emu::UniqueFd links = listen_to(NETLINK_ROUTE);
  pass_through("reset");
  pass_through("port-flap");

  std::array<char, 256> text{};
  ASSERT_GT(recv(uevents.get(), text.data(), text.size() - 1, 0), 0);
  EXPECT_STREQ(text.data(), "add@/devices/pci0000:7d/0000:7d:00.0/infiniband/hns_0");
  EXPECT_EQ(poll_events(uevents.get()), 0);
  std::vector<bool> running;
  for (std::pair<nlmsghdr, ifinfomsg> got; recv(links.get(), &got, sizeof got, 0) > 0;) {
    EXPECT_EQ(got.first.nlmsg_type, RTM_NEWLINK);
    running.push_back((got.second.ifi_flags & IFF_RUNNING) != 0);
  }
  EXPECT_EQ(running, (std::vector{false, true, false, true}));
}

TEST(Events, SolicitedOnly) {
  Pair pair;
  ASSERT_EQ(ibv_req_notify_cq(pair.b.receive_cq.get(), 1), 0);
  deliver(pair);
  EXPECT_FALSE(take_event(pair.b));
  deliver(pair, IBV_SEND_SOLICITED);
  EXPECT_TRUE(take_event(pair.b));
}

TEST(Events, ArmingOverAnUnpolledCompletionFiresAtOnce) {
  auto [a, b] = Pair();
  b.post_receive(0, 1);
  a.post(IBV_WR_SEND, 0, 1);
  ASSERT_EQ(ibv_req_notify_cq(b.receive_cq.get(), 0), 0);
  EXPECT_TRUE(take_event(b));
}

TEST(Events, DestroyingACqWithdrawsItsUnreadEvents) {
  Pair pair;
  ASSERT_EQ(ibv_req_notify_cq(pair.b.receive_cq.get(), 0), 0);
  deliver(pair);
  EXPECT_TRUE(becomes_readable(pair.b));
  pair.b.qp.reset();
  pair.b.receive_cq.reset();
  EXPECT_EQ(poll_events(pair.b.channel->fd), 0);
}

TEST(Events, AQpInErrorLeavesSharedReceivesAlone) {
  auto [a, b] = Pair({.shared_receives = true});
  b.post_receive(0, 1);
  ASSERT_EQ(b.move_to(IBV_QPS_ERR), 0);
  EXPECT_EQ(b.async_event(), IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_TRUE(drain(b.receive_cq.get()).empty());
}

TEST(Events, SrqLimit) {
  Pair pair({.shared_receives = true});
  ibv_srq_attr attributes{.srq_limit = 1};
  ASSERT_EQ(ibv_modify_srq(pair.b.srq.get(), &attributes, IBV_SRQ_LIMIT), 0);
  deliver(pair);
  EXPECT_EQ(pair.b.async_event(), IBV_EVENT_SRQ_LIMIT_REACHED);
  ASSERT_EQ(ibv_query_srq(pair.b.srq.get(), &attributes), 0);
  EXPECT_EQ(attributes.srq_limit, 0U);
}

TEST(Events, CqOverflow) {
  auto [a, b] = Pair({.depth = 128, .cq_depth = 64});
  for (int i = 0; i < 65; ++i) a.post(IBV_WR_RDMA_WRITE, 0, 1);
  EXPECT_EQ(a.async_event(), IBV_EVENT_CQ_ERR);
  EXPECT_EQ(drain(a.send_cq.get()).size(), 64U);
}

}  // namespace
}  // namespace emulator_test
