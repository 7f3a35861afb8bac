// Peers in other processes, which sleep, stop, die and fork.
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "node.hpp"

namespace emulator_test {
namespace {

/// A child process with a node that is connected to `own`. It exits with what `body` returns.
class Peer {
 public:
  Peer(Node& own, const std::function<bool(Node&)>& body) {
    const Address parent = own.address();
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair");
    pid_ = fork();
    require(pid_ >= 0, "fork");
    if (pid_ == 0) be_child(parent, ends[1], body);
    close(ends[1]);
    Address child{};
    const ssize_t size = read(ends[0], &child, sizeof child);
    close(ends[0]);
    require(size == sizeof child, "the peer's address");
    own.connect(child);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    if (pid_ != 0) signal_and_wait(SIGKILL);
  }

  /// Waits until the child has stopped or ended, and returns its status.
  int signal_and_wait(int number) {
    int status = 0;
    kill(pid_, number);
    waitpid(pid_, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) pid_ = 0;
    return status;
  }

 private:
  [[noreturn]] static void be_child(const Address& parent, int socket,
                                    const std::function<bool(Node&)>& body) {
    alarm(120);
    try {
      Node node;
      node.connect(parent);
      node.post_receive(0, 100);
      ibv_req_notify_cq(node.receive_cq.get(), 0);
      const Address own = node.address();
      _exit(write(socket, &own, sizeof own) == sizeof own && body(node) ? 0 : 1);
    } catch (const std::exception&) {
      _exit(2);
    }
  }

  pid_t pid_ = 0;
};

bool sleep_until_killed(Node&) {
  return pause() == 0;
}

TEST(MaxQp, IsSharedByProcesses) {
  Node node;
  Peer peer(node, sleep_until_killed);
  const Node last;
  const auto can_create = [&] { return decltype(Node::qp)(node.create_qp()) != nullptr; };
  EXPECT_FALSE(can_create());
  peer.signal_and_wait(SIGKILL);
  EXPECT_TRUE(eventually(can_create));
}

TEST(Processes, AStoppedTargetIsWrittenAndRead) {
  Node node;
  Peer peer(node, sleep_until_killed);
  ASSERT_TRUE(WIFSTOPPED(peer.signal_and_wait(SIGSTOP)));

  std::ranges::copy(pattern(9000), node.memory.begin());
  node.post(IBV_WR_SEND, 0, 100);
  node.post(IBV_WR_RDMA_WRITE, 100, 8900);
  EXPECT_EQ(node.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(node.sent().status, IBV_WC_SUCCESS);
  std::ranges::fill(node.memory, 0);
  node.post(IBV_WR_RDMA_READ, 0, 9000);
  EXPECT_EQ(node.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(node.bytes(0, 9000), pattern(9000));
}

TEST(Processes, ASendWakesATargetBlockedOnItsChannel) {
  Node node;
  Peer peer(node, [](Node& target) {
    ibv_cq* cq = nullptr;
    void* unused = nullptr;
    return ibv_get_cq_event(target.channel.get(), &cq, &unused) == 0 && drain(cq).size() == 1;
  });
  node.post(IBV_WR_SEND, 0, 100);
  EXPECT_EQ(peer.signal_and_wait(0), 0);
}

TEST(Processes, WaitingWorkGoesOutWhileItsSenderIsStopped) {
  Node node;
  Peer peer(node, [](Node& sender) {
    sender.received();
    std::ranges::copy(pattern(9000), sender.memory.begin());
    sender.post(IBV_WR_SEND, 0, 9000);
    return raise(SIGSTOP) == 0;
  });
  node.post(IBV_WR_SEND, 0, 1);
  ASSERT_TRUE(WIFSTOPPED(peer.signal_and_wait(0)));
  node.post_receive(0, 9000);
  EXPECT_EQ(node.received().byte_len, 9000U);
  EXPECT_EQ(node.bytes(0, 9000), pattern(9000));
}

TEST(Processes, AKilledPeerIsSilentAndItsNumbersAreFreed) {
  Node node;
  Peer(node, sleep_until_killed).signal_and_wait(SIGKILL);
  node.post(IBV_WR_RDMA_WRITE, 0, 1);
  EXPECT_EQ(node.sent().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(eventually([&] {
    const Address next = Node().address();
    return next.qp_number <= node.peer.qp_number && next.key <= node.peer.key;
  }));
}

TEST(Processes, APeerKilledInMidTransferLeavesNoLockHeld) {
  for (int round = 0; round < 10; ++round) {
    Node node;
    node.memory[0] = 1;
    Peer peer(node, [](Node& writer) {
      writer.received();
      do {
        writer.post(IBV_WR_RDMA_WRITE, 0, 16384);
      } while (writer.sent().status == IBV_WC_SUCCESS);
      return false;
    });
    node.post(IBV_WR_SEND, 0, 0);
    ASSERT_TRUE(eventually([&] { return node.memory[0] == 0; }));
    peer.signal_and_wait(SIGKILL);
    EXPECT_EQ(ibv_destroy_qp(node.qp.release()), 0);
  }
}

TEST(Processes, AChildThatClosesTheDeviceLeavesItsParentUnharmed) {
  auto [a, b] = Pair();
  const pid_t child = fork();
  if (child == 0) _exit(close(b.context->cmd_fd) + close(b.context->async_fd));
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(std::system("true"), 0);
  a.post(IBV_WR_RDMA_WRITE, 0, 100);
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.bytes(0, 100), a.bytes(0, 100));
}

}  // namespace
}  // namespace emulator_test
