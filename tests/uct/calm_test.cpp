// With a healthy NIC: misuse, and peers that leave or die.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <cstring>
#include <thread>

#include "pair.hpp"
#include "protocol/greeting.hpp"

namespace uct_test {
namespace {

struct Request : uct_pending_req_t {
  uct_ep_h ep;
  uint8_t value;
};

class Calm : public Pair {
 protected:
  // The endpoint fails once, and another on the same channel goes on.
  void expect_only_this_endpoint_to_fail() {
    const Endpoint other = near.connect(far.address());
    send(both, other.get(), {7});
    EXPECT_EQ(flush(both, ep.get()), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(flush(both, other.get()), UCS_OK);
    progress_until(both, [&] { return !far.messages.empty(); });
    EXPECT_EQ(far.messages, std::vector<Bytes>{{7}});
    EXPECT_EQ(near.failures, (decltype(near.failures){{ep.get(), UCS_ERR_CONNECTION_RESET}}));
  }

  // A process that sends its address to `near`, and then sleeps.
  Endpoint connect_to_sleeper() {
    sleeper.emplace([address = near.address()] {
      const Node node;
      const Address own = node.address();
      const auto* bytes = reinterpret_cast<const uint8_t*>(&own);
      const Endpoint back = node.connect(address);
      send({&node}, back.get(), {bytes, bytes + sizeof own});
      for (;;) pause();
    });
    progress_until({&near}, [&] { return !near.messages.empty(); });
    return near.connect(rebound::protocol::load<Address>(near.messages[0].data()));
  }
  // Leaves `ep` with nothing unacknowledged, and a request that waits for credits.
  void starve() {
    for (int i = 0; i < 256; ++i) send({&near}, ep.get(), Bytes(4000));
    ASSERT_EQ(flush({&near}, ep.get()), UCS_OK);
    starved.ep = ep.get();
    starved.func = [](uct_pending_req_t* pending) {
      const ssize_t sent = try_send(static_cast<Request*>(pending)->ep, {1});
      return sent == UCS_ERR_NO_RESOURCE ? UCS_ERR_NO_RESOURCE : UCS_OK;
    };
    check(uct_ep_pending_add(ep.get(), &starved, 0));
    near.progress();
  }

  std::optional<Child> sleeper;
  Request starved{};
};

TEST_F(Calm, AFlushFailsForAPutThatWasRefusedWhileTheProgramSlept) {
  const Memory remote(far, 8);
  check(uct_ep_put_short(ep.get(), "x", 1, remote.address(8), remote.key()));
  std::this_thread::sleep_for(300ms);  // For the emptied frame to be acked.
  EXPECT_EQ(uct_iface_flush(near.iface(), 0, nullptr), UCS_INPROGRESS);
  EXPECT_EQ(flush(both, ep.get()), UCS_ERR_CONNECTION_RESET);
}

TEST_F(Calm, AGetThatTheNicAlwaysRefusesFailsAfterAFewLinks) {
  const Memory remote(far, 64);
  const Memory local(near, 1 << 24);
  const int before = outages().paused;
  EXPECT_EQ(get(local.iov(0, 1 << 24), remote), UCS_ERR_CONNECTION_RESET);
  expect_only_this_endpoint_to_fail();
  EXPECT_LE(outages().paused - before, 6);
}

TEST_F(Calm, BadArgumentsAreRefusedAndHarmNothing) {
  const Memory remote(far, 4096);
  const uct_iov_t unregistered{remote.data(), 100, nullptr, 0, 1};
  const int errors = outages().errors;
  EXPECT_EQ(uct_ep_am_short(ep.get(), 32, 0, "", 0), UCS_ERR_INVALID_PARAM);
  EXPECT_EQ(uct_ep_am_short(ep.get(), 0, 0, remote.data(), 1017), UCS_ERR_INVALID_PARAM);
  EXPECT_EQ(uct_ep_put_zcopy(ep.get(), &unregistered, 1, remote.address(), remote.key(), nullptr),
            UCS_ERR_INVALID_PARAM);
  EXPECT_EQ(uct_ep_atomic64_post(ep.get(), UCT_ATOMIC_OP_ADD, 1, remote.address(4), remote.key()),
            UCS_ERR_INVALID_PARAM);
  EXPECT_THROW(Memory(near, reinterpret_cast<void*>(4096), 4096), std::runtime_error);
  EXPECT_EQ(outages().errors - errors, 5);
  send(both, ep.get(), {});
  progress_until(both, [&] { return !far.messages.empty(); });
  EXPECT_EQ(far.messages, std::vector<Bytes>{{}});
}

TEST_F(Calm, ASendNeverOvertakesAPendingOne) {
  const auto attempt = [](uct_pending_req_t* pending) {
    const auto& request = *static_cast<Request*>(pending);
    if (try_send(request.ep, {request.value}) < 0) return UCS_ERR_NO_RESOURCE;
    // As a completion callback might.
    EXPECT_TRUE(request.value == 2 || try_send(request.ep, {9}) == UCS_ERR_NO_RESOURCE);
    return UCS_OK;
  };
  Request first{{attempt}, ep.get(), 1};
  Request second{{attempt}, ep.get(), 2};
  EXPECT_EQ(uct_ep_pending_add(ep.get(), &first, 0), UCS_ERR_BUSY);
  size_t sent = 0;
  while (try_send(ep.get(), Bytes(4000)) >= 0) ++sent;
  const auto flush_then_send = [](uct_pending_req_t* pending) {
    uct_ep_h to = static_cast<Request*>(pending)->ep;
    EXPECT_GE(uct_ep_flush(to, 0, nullptr), UCS_OK);
    EXPECT_EQ(try_send(to, {9}), UCS_ERR_NO_RESOURCE);
    return UCS_OK;
  };
  Request flushing{{flush_then_send}, ep.get(), 0};
  check(uct_ep_pending_add(ep.get(), &flushing, 0));
  check(uct_ep_pending_add(ep.get(), &first, 0));
  check(uct_ep_pending_add(ep.get(), &second, 0));
  progress_until({&far}, [&] { return far.messages.size() == sent; });
  EXPECT_EQ(try_send(ep.get(), {3}), UCS_ERR_NO_RESOURCE);
  progress_until(both, [&] { return far.messages.size() == sent + 2; });
  EXPECT_EQ(far.messages[sent], Bytes{1});
  EXPECT_EQ(far.messages[sent + 1], Bytes{2});
}

TEST_F(Calm, AKeptMessageIsAlignedAsAsked) {
  Node aligned({.alignment = 512});
  const Endpoint to_aligned = near.connect(aligned.address());
  int count = 0;
  aligned.on_message = [&](const uint8_t* data, size_t, unsigned) {
    count += reinterpret_cast<uintptr_t>(data) % 512 == 0 ? 1 : 100;
    return UCS_OK;
  };
  for (int i = 0; i < 3; ++i) send({&near}, to_aligned.get(), Bytes(3000));
  progress_until({&aligned}, [&] { return count >= 3; });
  EXPECT_EQ(count, 3);
}

TEST_F(Calm, APeerThatClosesWithNothingOwedIsNoFailureUntilItIsUsed) {
  auto leaver = std::make_unique<Node>();
  const Endpoint to_leaver = near.connect(leaver->address());
  send({&near}, to_leaver.get(), {1});
  progress_until({leaver.get()}, [&] { return !leaver->messages.empty(); });
  leaver.reset();
  EXPECT_EQ(flush({&near}, to_leaver.get()), UCS_OK);
  EXPECT_TRUE(near.failures.empty());
  chatter_until({&near}, to_leaver.get(), [&] { return !near.failures.empty(); });
  EXPECT_EQ(near.failures[0].second, UCS_ERR_CONNECTION_RESET);
}

TEST_F(Calm, ASenderWithoutCreditsNoticesThatItsPeerWasKilled) {
  ep = connect_to_sleeper();
  starve();
  sleeper.reset();
  progress_until({&near}, [&] { return !near.failures.empty(); });
  EXPECT_EQ(flush({&near}, ep.get()), UCS_ERR_CONNECTION_RESET);
}

TEST_F(Calm, ASenderWithoutCreditsNoticesThatItsPeerClosed) {
  auto leaver = std::make_unique<Node>();
  ep = near.connect(leaver->address());
  starve();
  leaver.reset();
  progress_until({&near}, [&] { return !near.failures.empty(); });
  EXPECT_EQ(flush({&near}, ep.get()), UCS_ERR_CONNECTION_RESET);
}

TEST_F(Calm, ForkedSiblingsAreToldApart) {
  const auto greet = [address = near.address()] {
    const Node node;
    const Address own = node.address();
    const Endpoint back = node.connect(address);
    send({&node}, back.get(), {own.iface.begin(), own.iface.begin() + 8});
    for (;;) pause();
  };
  const Child first(greet);
  const Child second(greet);
  progress_until({&near}, [&] { return near.messages.size() == 2; });
  EXPECT_NE(near.messages[0], near.messages[1]);
}

// A listener whose queue is full drops new connections in silence, as a firewall does.
TEST(Firewall, SilenceIsWaitedOutWithAWarning) {
  Node near;
  const Owned<FILE*> listener(fdopen(socket(AF_INET, SOCK_STREAM, 0), "r"), fclose);
  const Owned<FILE*> filler(fdopen(socket(AF_INET, SOCK_STREAM, 0), "r"), fclose);
  sockaddr_in place{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof place;
  auto* any = reinterpret_cast<sockaddr*>(&place);
  ASSERT_EQ(bind(fileno(listener.get()), any, length), 0);
  ASSERT_EQ(listen(fileno(listener.get()), 0), 0);
  ASSERT_EQ(getsockname(fileno(listener.get()), any, &length), 0);
  ASSERT_EQ(connect(fileno(filler.get()), any, length), 0);

  Address address = near.address();
  auto walled = rebound::protocol::load<rebound::protocol::InterfaceAddress>(address.iface.data());
  ++walled.token;
  walled.port = ntohs(place.sin_port);
  std::memcpy(address.iface.data(), &walled, sizeof walled);
  const Endpoint ep = near.connect(address);
  send({&near}, ep.get(), {1});
  progress_until({&near}, [] { return outages().firewall_warnings > 0; });
  EXPECT_TRUE(near.failures.empty());
  shutdown(fileno(listener.get()), SHUT_RDWR);
  EXPECT_EQ(flush({&near}, ep.get()), UCS_ERR_CONNECTION_RESET);
}

}  // namespace
}  // namespace uct_test
