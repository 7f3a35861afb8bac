// With a healthy NIC: misuse, and peers that stop, leave or die.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstring>
#include <list>
#include <thread>

#include "pair.hpp"
#include "protocol/greeting.hpp"

namespace uct_test {
namespace {

using rebound::protocol::Greeting;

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
  void signal_sleeper(int number) const {
    if (sleeper) sleeper->signal(number);
  }

  std::optional<Child> sleeper;
  Request starved{};
};

TEST_F(Calm, APutPastItsRegionStoresNothingAndNorDoesWhatFollows) {
  Bytes memory(256);
  const Memory remote(far, memory.data(), 100);
  const Bytes ones(8, 1);
  check(uct_ep_put_short(ep.get(), ones.data(), 8, remote.address(93), remote.key()));
  try_send(ep.get(), {1});
  uct_ep_put_short(ep.get(), ones.data(), 8, remote.address(0), remote.key());
  expect_only_this_endpoint_to_fail();
  EXPECT_EQ(memory, Bytes(256));
}

TEST_F(Calm, AFlushFailsForAPutThatWasRefusedWhileTheProgramSlept) {
  const Memory remote(far, 8);
  check(uct_ep_put_short(ep.get(), "x", 1, remote.address(8), remote.key()));
  std::this_thread::sleep_for(300ms);  // For the emptied frame to be acked.
  EXPECT_EQ(uct_iface_flush(near.iface(), 0, nullptr), UCS_INPROGRESS);
  EXPECT_EQ(flush(both, ep.get()), UCS_ERR_CONNECTION_RESET);
}

TEST_F(Calm, AnAtomicOnAFreedRegionStoresNothing) {
  Memory remote(far, 8);
  remote.deregister();
  const Memory successor(far, remote.data(), 8);
  uint64_t fetched = 0;
  Completion completion;
  uct_ep_atomic64_fetch(ep.get(), UCT_ATOMIC_OP_ADD, 1, &fetched, remote.address(), remote.key(),
                        &completion);
  expect_only_this_endpoint_to_fail();
  EXPECT_EQ(completion.status, UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(remote.bytes(), Bytes(8));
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

TEST_F(Calm, AKilledPeerFailsItsEndpointAndNoOther) {
  ep = connect_to_sleeper();
  sleeper.reset();
  try_send(ep.get(), {1});
  expect_only_this_endpoint_to_fail();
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

// It is stopped for longer than UCX_REBOUND_RECOVERY_TIMEOUT, which is two seconds here.
TEST_F(Calm, AStoppedPeerIsWaitedFor) {
  ep = connect_to_sleeper();
  send({&near}, ep.get(), {1});
  ASSERT_EQ(flush({&near}, ep.get()), UCS_OK);
  std::this_thread::sleep_for(100ms);
  signal_sleeper(SIGSTOP);
  const auto end = std::chrono::steady_clock::now() + 3s;
  const int paused = outages().paused;
  chatter_until({&near}, ep.get(), [&] {
    return outages().paused > paused && std::chrono::steady_clock::now() > end;
  });
  signal_sleeper(SIGCONT);
  EXPECT_EQ(flush({&near}, ep.get()), UCS_OK);
  EXPECT_TRUE(near.failures.empty());
}

TEST_F(Calm, AFailureThatNoHandlerTakesEndsTheProcess) {
  Child child([] {
    const Address gone = Node().address();
    const Node node({.handles_errors = false});
    const Endpoint to_nobody = node.connect(gone);
    chatter_until({&node}, to_nobody.get(), [] { return false; });
  });
  EXPECT_EQ(child.wait(), EXIT_FAILURE);
}

TEST_F(Calm, StrangersAtTheControlPortChangeNothing) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const auto address =
      rebound::protocol::load<rebound::protocol::InterfaceAddress>(far.address().iface.data());
  const sockaddr_in listener{AF_INET, htons(address.port), {htonl(INADDR_LOOPBACK)}};
  std::list<Owned<FILE*>> callers;
  const auto call = [&](const void* data, size_t length) {
    const int fd =
        fileno(callers.emplace_back(fdopen(socket(AF_INET, SOCK_STREAM, 0), "r"), fclose).get());
    EXPECT_EQ(connect(fd, reinterpret_cast<const sockaddr*>(&listener), sizeof listener), 0);
    EXPECT_EQ(write(fd, data, length), static_cast<ssize_t>(length));
    return fd;
  };

  Greeting reply{};
  EXPECT_EQ(read(call("GET / HTTP/1.0\r\n\r\n", 18), &reply, sizeof reply), 0);
  const Greeting guess{.type = Greeting::Type::kGoodbye, .to_token = address.token + 1};
  EXPECT_EQ(read(call(&guess, sizeof guess), &reply, sizeof reply), ssize_t{sizeof reply});
  EXPECT_EQ(reply.type, Greeting::Type::kStranger);
  EXPECT_EQ(reply.from.token, 0U);

  const auto before = count_entries("/proc/self/fd");
  for (int i = 0; i < 1000; ++i) call(&guess, i % 2 * 10);
  send(both, ep.get(), {1});
  EXPECT_EQ(flush(both, ep.get()), UCS_OK);
  EXPECT_LT(count_entries("/proc/self/fd"), before + 1000 + 160);
}

// Only a real kernel has the limit, and only for a user who is not root.
TEST(LockedMemory, RegisteringPastTheLimitIsAnError) {
  const Node node;
  const rlimit limit{1 << 20, 1 << 20};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  ASSERT_EQ(seteuid(65534), 0);
  EXPECT_NO_THROW(Memory(node, 1 << 16));
  EXPECT_THROW(Memory(node, 1 << 21), std::runtime_error);
  ASSERT_EQ(seteuid(0), 0);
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
