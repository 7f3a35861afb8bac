// Every kind of fault but the plain reset. These need two devices, and the log.
#include <gtest/gtest.h>
#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <future>
#include <set>
#include <system_error>
#include <thread>

#include "emulator/nic/unique_fd.hpp"
#include "outage.hpp"

namespace emulator_test {
namespace {

/// Would wait for hours.
constexpr Tuning kEndless{.timeout = 31};
const Shape kFar{.device = "hns_1"};

void expect_working(Pair& pair) {
  pair.a.post(IBV_WR_RDMA_WRITE, 0, 100);
  EXPECT_EQ(pair.a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(pair.b.bytes(0, 100), pair.a.bytes(0, 100));
}

TEST(Faults, APortFlapIsRiddenOutExactlyOnceAndTheNextOutlastsTheRetries) {
  std::deque<Pair> pairs;
  for (int i = 0; i < 16; ++i) pairs.emplace_back(Shape{}, kPatient);
  {
    const Fault flap("port-flap");
    await_port_down(pairs[0].a);
    for (auto& [a, b] : pairs) {
      for (int i = 0; i < 2; ++i) b.post_receive(100, 100);
      a.post(IBV_WR_SEND, 100, 100);
      ibv_send_wr add = a.request(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
      add.wr.atomic.compare_add = 1;
      b.memory[0] = 7;
      a.post(add);
      a.post(IBV_WR_RDMA_WRITE, 200, 1000);
      EXPECT_TRUE(drain(a.send_cq.get()).empty());
    }
  }
  EXPECT_EQ(logged("in_flight"), 3 * pairs.size());
  EXPECT_GT(logged("acks_lost"), 0U);
  EXPECT_GT(logged("cut"), 0U);
  for (auto& [a, b] : pairs) {
    for (int i = 0; i < 3; ++i) EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
    EXPECT_EQ(drain(b.receive_cq.get()).size(), 1U);
    EXPECT_EQ(a.memory[0], 7);
    EXPECT_EQ(b.memory[0], 8);
    EXPECT_EQ(b.bytes(100, 1100), a.bytes(100, 1100));
    EXPECT_EQ(poll_events(a.context->async_fd), 0);
  }

  Pair pair({}, kEndless);
  {
    const Fault flap("port-flap");
    pair.a.post(IBV_WR_RDMA_WRITE, 0, 100);
  }
  EXPECT_EQ(pair.a.sent().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(logged("retries_exceeded"), 1U);
  EXPECT_EQ(port_state(pair.a.context.get()), IBV_PORT_ACTIVE);
  expect_working(pairs[0]);
}

TEST(Faults, ABlackholeTakesTheRequestsOfOneSideAndTheAnswersOfTheOther) {
  for (const Shape& second : {Shape{}, kFar}) {
    for (const ibv_wc_status outcome : {IBV_WC_SUCCESS, IBV_WC_RETRY_EXC_ERR}) {
      auto [a, b] = Pair({}, second, kPatient);
      {
        const Fault blackhole("blackhole");
        for (Node* node : {&a, &b}) node->post_receive(0, 100);
        for (Node* node : {&a, &b}) node->post(IBV_WR_SEND, 100, 100);
        EXPECT_EQ(drain(a.receive_cq.get()).size() + drain(b.receive_cq.get()).size(), 1U);
        EXPECT_EQ(drain(a.send_cq.get()).size() + drain(b.send_cq.get()).size(), 0U);
        EXPECT_EQ(port_state(a.context.get()), IBV_PORT_ACTIVE);
      }
      EXPECT_EQ(logged("in_flight"), 2U);
      for (const Node* node : {&a, &b}) EXPECT_EQ(node->sent().status, outcome);
      EXPECT_EQ(poll_events(a.context->async_fd), 0);
    }
  }
}

TEST(Faults, OneQpFailsWithAnEventAndNoCompletion) {
  Pair bystander;
  auto [a, b] = Pair({}, kFar, kEndless);
  hns_emu::strike("qp-fatal", "hns_0", kForEver);
  a.post(IBV_WR_RDMA_WRITE, 0, 100);
  hns_emu::await_calm();
  EXPECT_EQ(a.async_event(), IBV_EVENT_QP_FATAL);
  EXPECT_TRUE(drain(a.send_cq.get()).empty());
  EXPECT_EQ(logged("qp"), a.qp->qp_num);
  EXPECT_EQ(logged("in_flight"), 1U);
  expect_working(bystander);
}

TEST(Faults, ACqOrAnSrqFailsWithAnEventAndServesNoMore) {
  std::set<std::string> failed;
  EXPECT_TRUE(eventually([&] {
    Pair pair({.shared_receives = true}, kFar, {.timeout = 12, .retries = 7});
    Node& a = pair.a;
    Node& b = pair.b;
    hns_emu::strike("cq-error", "hns_0", kForEver);
    a.post(IBV_WR_RDMA_WRITE, 0, 100);
    hns_emu::await_calm();
    const std::string what = logged_word("failed");
    EXPECT_EQ(a.async_event(), what == "srq" ? IBV_EVENT_SRQ_ERR : IBV_EVENT_CQ_ERR);
    if (logged("retries_exceeded") > 0) return false;

    EXPECT_TRUE(eventually([&] { return b.bytes(0, 100) == a.bytes(0, 100); }));
    if (what != "send_cq") {
      EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
    }
    a.post_receive(0, 1);
    b.post(IBV_WR_SEND, 0, 1);
    EXPECT_EQ(b.sent().status, what == "srq" ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS);
    EXPECT_EQ(drain(a.receive_cq.get()).size(), what == "send_cq" ? 1U : 0U);
    EXPECT_TRUE(drain(a.send_cq.get()).empty());
    failed.insert(what);
    return failed.size() == 3;
  }));
}

/// Runs `work` again and again until the present fault is over. Returns the errors that it met.
std::set<int> until_calm(const std::function<void()>& work) {
  std::set<int> errors;
  const auto calm = std::async(std::launch::async, hns_emu::await_calm);
  do {
    try {
      work();
    } catch (const std::system_error& error) {
      errors.insert(error.code().value());
    }
  } while (calm.wait_for(100us) != std::future_status::ready);
  return errors;
}

TEST(Faults, ABusyDeviceBlocksAndFailsCalls) {
  std::set<int> errors;
  std::set<std::string> companions;
  uint64_t blocked = 0;
  EXPECT_TRUE(eventually([&] {
    hns_emu::strike("verbs-busy", "hns_0", 5);
    errors.merge(until_calm([] { const Pair pair; }));
    companions.insert(logged_word("with"));
    blocked += logged("calls_blocked");
    return companions.size() == 2 && blocked > 0 &&
           std::ranges::includes(errors, std::set{EBUSY, ENOMEM, ETIMEDOUT, EIO});
  }));
  Pair pair;
  expect_working(pair);
}

TEST(Faults, AllDevicesResetTogether) {
  auto [a, b] = Pair({}, kFar);
  {
    const Fault reset("reset-all");
    await_reset(a);
    await_reset(b);
    b.post(IBV_WR_RDMA_WRITE, 0, 1);
  }
  EXPECT_TRUE(is_gone(a) && is_gone(b));
  EXPECT_EQ(logged("in_flight"), 1U);
}

TEST(Faults, ASecondResetMeetsAStepOfTheRebuildOrTheReplay) {
  std::set<uint64_t> commands;
  std::set<uint64_t> doorbells;
  EXPECT_TRUE(eventually([&] {
    {
      const Pair first;
      hns_emu::strike("reset-again", "hns_0", 2);
      await_removal(first.a);
    }
    uint64_t rung = 0;
    until_calm([&] {
      Pair pair;
      while (is_healthy(pair.a) && rung < 40) {
        pair.a.post(IBV_WR_RDMA_WRITE, 0, 1);
        ++rung;
      }
    });
    const std::string step = logged_word("struck_at");
    if (step == "command") commands.insert(logged("step"));
    if (step == "doorbell") {
      doorbells.insert(logged("step"));
      EXPECT_GE(rung, logged("step"));
    }
    return commands.size() >= 3 && doorbells.size() >= 2;
  }));
}

using Gid = std::array<uint8_t, sizeof(ibv_gid)>;

Gid gid_at(ibv_context* context, int index) {
  ibv_gid gid{};
  require(ibv_query_gid(context, 1, index, &gid) == 0, "GID");
  return std::bit_cast<Gid>(gid);
}

TEST(GidChange, TheAddressGoesAndComesBackInAnotherSlot) {
  auto [a, b] = Pair({}, kEndless);
  Pair idle;
  Node unconnected;
  const Gid ipv4 = gid_at(a.context.get(), 3);
  const Gid ipv6 = gid_at(a.context.get(), 5);
  {
    const Fault change("gid-change");
    a.post(IBV_WR_RDMA_WRITE, 0, 100);
    EXPECT_EQ(a.async_event(), IBV_EVENT_GID_CHANGE);
    EXPECT_EQ(gid_at(a.context.get(), 3), Gid{});
    EXPECT_ANY_THROW(unconnected.connect(a.peer));
  }
  EXPECT_EQ(logged("in_flight"), 1U);
  EXPECT_EQ(a.async_event(), IBV_EVENT_GID_CHANGE);
  EXPECT_EQ(a.sent().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(gid_at(a.context.get(), 7), ipv4);
  EXPECT_EQ(gid_at(a.context.get(), 3), ipv6);

  idle.a.post(IBV_WR_RDMA_WRITE, 0, 100);
  EXPECT_EQ(idle.a.sent().status, IBV_WC_RETRY_EXC_ERR);
  Pair fresh({.gid_index = 7});
  expect_working(fresh);
}

TEST(Rename, TheDeviceComesBackAsAnotherAndItsAddressLate) {
  const Node old;
  const Gid ipv4 = gid_at(old.context.get(), 3);
  const uint64_t guid = ibv_get_device_guid(old.context->device);
  pass_through("rename");
  EXPECT_EQ(logged_word("returned_as"), "hns_2");
  EXPECT_FALSE(open_device("hns_0"));
  EXPECT_NE(access("/dev/infiniband/uverbs0", F_OK), 0);
  {
    Pair pair({.device = "hns_2", .gid_index = 7});
    EXPECT_STREQ(pair.a.context->device->dev_name, "uverbs2");
    EXPECT_EQ(ibv_get_device_guid(pair.a.context->device), guid);
    EXPECT_EQ(gid_at(pair.a.context.get(), 7), ipv4);
    expect_working(pair);
  }

  bool port_came_first = false;
  EXPECT_TRUE(eventually([&] {
    const std::string name = logged_word("returned_as") == "hns_0" ? "hns_2" : "hns_0";
    hns_emu::strike("rename", "hns_0", 30);
    until_calm([&] {
      const Context context = open_device(name);
      if (!context || port_state(context.get()) != IBV_PORT_ACTIVE) return;
      port_came_first |= std::ranges::all_of(
          std::array{3, 5, 7}, [&](int index) { return gid_at(context.get(), index) == Gid{}; });
    });
    return port_came_first;
  }));
}

TEST(Window, AFaultStaysUnseenUntilItHasCaughtWork) {
  Pair pair({}, kEndless);
  const Fault flap("port-flap");
  std::this_thread::sleep_for(60ms);
  EXPECT_EQ(port_state(pair.a.context.get()), IBV_PORT_ACTIVE);
  pair.a.post(IBV_WR_RDMA_WRITE, 0, 100);
  await_port_down(pair.a);
}

using Resolved = Owned<addrinfo, freeaddrinfo>;

Resolved address_of(const char* host, uint16_t port) {
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  require(getaddrinfo(host, std::to_string(port).c_str(), &numeric, &found) == 0, host);
  return Resolved(found);
}

hns_emu::UniqueFd bound_to(const char* host) {
  const Resolved own = address_of(host, 0);
  hns_emu::UniqueFd fd(socket(own->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
  require(bind(fd.get(), own->ai_addr, own->ai_addrlen) == 0, "bind");
  return fd;
}

/// Whether a call is accepted, or refused if nobody listens.
bool is_answered(const char* from, const char* to, bool listens, int patience_ms) {
  const hns_emu::UniqueFd callee = bound_to(to);
  sockaddr_in6 own{};  // Either family has its port in this place.
  socklen_t size = sizeof own;
  require(getsockname(callee.get(), reinterpret_cast<sockaddr*>(&own), &size) == 0, "getsockname");
  require(!listens || listen(callee.get(), 1) == 0, "listen");
  const hns_emu::UniqueFd caller = bound_to(from);
  const Resolved far = address_of(to, ntohs(own.sin6_port));
  if (connect(caller.get(), far->ai_addr, far->ai_addrlen) == 0 || errno != EINPROGRESS)
    return true;
  pollfd answer{caller.get(), POLLOUT};
  return poll(&answer, 1, patience_ms) == 1;
}

void expect_reachable(bool reachable) {
  constexpr int kLongMs = 60'000;
  for (const auto& [first, second] :
       {std::pair{"127.0.0.1", "127.0.0.2"}, std::pair{"2001:db8::1", "2001:db8::2"}}) {
    for (const bool listens : {true, false}) {
      EXPECT_EQ(is_answered(first, second, listens, reachable ? kLongMs : 2), reachable);
      EXPECT_EQ(is_answered(second, first, listens, reachable ? kLongMs : 2), reachable);
      EXPECT_TRUE(is_answered(second, second, listens, kLongMs));
    }
  }
}

TEST(CutIp, CallsToAndFromAPortThatPassesNoPacketsMeetSilence) {
  for (const std::string kind : {"port-flap", "blackhole", "gid-change", "reset"}) {
    SCOPED_TRACE(kind);
    const Node node;
    expect_reachable(true);
    const Fault fault(kind.c_str());
    if (kind == "reset") await_reset(node);
    expect_reachable(false);
  }
  pass_through("gone");
  expect_reachable(false);
}

TEST(Final, ADeviceThatIsGoneStaysAway) {
  const Node node(kFar);
  pass_through("gone", "hns_1");
  EXPECT_TRUE(is_gone(node));
  EXPECT_EQ(node.async_event(), IBV_EVENT_DEVICE_FATAL);
  EXPECT_THROW(hns_emu::strike("reset", "hns_1"), std::invalid_argument);
  pass_through("reset-all");
  EXPECT_FALSE(open_device("hns_1"));
  EXPECT_TRUE(open_device("hns_0"));
}

TEST(Final, AResetThatIsStuckNeverRemovesTheDevice) {
  const Context context = open_device("hns_0");
  pass_through("stuck");
  ibv_device_attr attributes{};
  EXPECT_EQ(ibv_query_device(context.get(), &attributes), 0);
  EXPECT_EQ(mmap_error(context->cmd_fd), EPERM);
  EXPECT_EQ(poll_events(context->async_fd), 0);
  EXPECT_EQ(open_device("hns_0") ? 0 : errno, EAGAIN);
  EXPECT_THROW(hns_emu::strike("reset", "hns_0"), std::invalid_argument);
}

}  // namespace
}  // namespace emulator_test
