// What the watchers blame, what they let pass, and what a process is charged for.
// Each Offend case passes, and watchers_test.sh expects its run to fail. All need a reset page.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <optional>
#include <thread>

#include "outage.hpp"

namespace emulator_test {
namespace {

using hns_emu::usage;

/// Two threads ring `count` doorbells each in a reset.
void ring_late(int count, bool maps_page) {
  auto [a, b] = Pair();
  RawContext raw;
  ASSERT_EQ(raw.get_context(), 0);
  if (maps_page) raw.map_reset_page();
  const Fault reset("reset");
  await_reset(a);
  EXPECT_TRUE(!maps_page || eventually([&] { return raw.reset_page() == 0; }));
  // The page changes a moment before the watcher is told.
  hns_emu::hurry();
  await_removal(a);
  for (Node* node : {&a, &b}) {
    std::jthread([&] {
      for (int i = 0; i < count; ++i) node->post(IBV_WR_RDMA_WRITE, 0, 1);
    });
  }
}

TEST(Quiet, DoorbellsWithoutThePageOrInGoodFaith) {
  ring_late(20, false);
  ring_late(4, true);
  ring_late(4, true);
}

TEST(Offend, Doorbell) {
  ring_late(5, true);
}

TEST(Quiet, AccessesBesideForbiddenMemory) {
  auto [a, b] = Pair();
  for (Node* node : {&a, &b}) {
    for (size_t offset = 0; offset < 1000; offset += 50) hns_emu::forbid(&node->memory[offset], 60);
    hns_emu::allow(&node->memory[100], 40);
    hns_emu::allow(&node->memory[130], 70);
  }
  b.post_receive(100, 500);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    a.post(opcode, 100, 100);
    EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  }
  for (Node* node : {&a, &b}) hns_emu::allow(node->memory.data(), node->memory.size());
}

/// The last of the 8 bytes that a request touches is what an `allow` has left of a larger range.
void touch_forbidden(ibv_wr_opcode opcode, bool at_target) {
  auto [a, b] = Pair();
  const Bytes& memory = at_target ? b.memory : a.memory;
  hns_emu::forbid(memory.data(), 100);
  hns_emu::allow(&memory[8], 7);
  b.post_receive(8, 8);
  a.post(opcode, 8, 8);
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
  hns_emu::allow(memory.data(), 100);
}

TEST(Offend, Memory) {
  for (const ibv_wr_opcode opcode :
       {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    for (const bool at_target : {false, true}) touch_forbidden(opcode, at_target);
  }
}

TEST(Offend, Retransmission) {
  auto [a, b] = Pair({}, kPatient);
  {
    const Fault flap("port-flap");
    a.post(IBV_WR_RDMA_WRITE, 0, 8);
    hns_emu::forbid(a.memory.data(), 8);
  }
  EXPECT_EQ(a.sent().status, IBV_WC_SUCCESS);
}

/// Posts, in a new epoch, the key that the same memory had in the last. If `renewed`, the key has
/// named it in the new epoch as well.
void post_old_key(bool remote, bool renewed) {
  Bytes memory(100);
  const auto register_on = [&](const Node& node) {
    return Region(ibv_reg_mr(node.domain.get(), memory.data(), memory.size(), kAllRights));
  };
  const uint32_t key = register_on(Pair().b)->rkey;
  pass_through("reset");
  auto [a, b] = Pair();
  if (renewed) {
    EXPECT_EQ(register_on(b)->rkey, key);
  }
  ibv_send_wr work = a.request(IBV_WR_RDMA_WRITE, 0, 100);
  const auto address = reinterpret_cast<uint64_t>(memory.data());
  if (remote) work.wr.rdma = {address, key};
  if (!remote) *work.sg_list = {address, 100, key};
  a.post(work);
  EXPECT_EQ(a.sent().status, remote ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
}

TEST(Quiet, AKeyThatWasFreedInThisEpoch) {
  post_old_key(true, true);
}

TEST(Offend, Keys) {
  post_old_key(true, false);
  post_old_key(false, false);
}

/// A QP outlives its peer's epoch. The peer's number goes to a new QP, which expects `psn`.
ibv_wc_status send_to_reused_number(uint32_t psn) {
  Node survivor({.device = "hns_1"});
  survivor.connect(Node().address());
  pass_through("reset");
  Node heir;
  EXPECT_EQ(heir.qp->qp_num, survivor.peer.qp_number);
  heir.connect(survivor.address(), {.receive_psn = psn});
  heir.post_receive(0, 1);
  survivor.post(IBV_WR_SEND, 0, 1);
  return survivor.sent().status;
}

TEST(Quiet, AnOldQpThatIsNotHeard) {
  EXPECT_EQ(send_to_reused_number(1), IBV_WC_RETRY_EXC_ERR);
}

TEST(Offend, QpNumber) {
  EXPECT_EQ(send_to_reused_number(Tuning{}.send_psn), IBV_WC_SUCCESS);
}

TEST(Offend, Close) {
  const Context context = open_device("hns_0");
  static const ibv_pd* const volatile kept = ibv_alloc_pd(context.get());
  EXPECT_NE(kept, nullptr);
}

/// Runs `body` in a child, and returns its status.
int in_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// A child ends by `end`, with objects from before a reset, and if `reopens` from after it too.
int outlive_context(bool reopens, void (*end)()) {
  return in_child([&] {
    const Node old;
    pass_through("reset");
    std::optional<Node> fresh;
    if (reopens) fresh.emplace();
    end();
  });
}

TEST(Quiet, EndingWithObjectsAlive) {
  EXPECT_EQ(outlive_context(false, [] { std::exit(0); }), 0);
  EXPECT_NE(outlive_context(true, [] { std::exit(1); }), 0);
  EXPECT_NE(outlive_context(true, [] { raise(SIGKILL); }), 0);
}

TEST(Offend, OldContext) {
  EXPECT_EQ(outlive_context(true, [] { std::exit(0); }), 0);
}

/// Needs openEuler's provider.
TEST(Offend, Provider) {
  const Node node;
  ibv_qp_init_attr attributes{.send_cq = node.send_cq.get(),
                              .recv_cq = node.send_cq.get(),
                              .cap = {1, 1, 1, 1},
                              .qp_type = IBV_QPT_RC};
  EXPECT_TRUE(decltype(node.qp)(ibv_create_qp(node.domain.get(), &attributes)));

  ibv_cq_init_attr_ex shape{.cqe = 1};
  ibv_cq_ex* cq = ibv_create_cq_ex(node.context.get(), &shape);
  const decltype(node.send_cq) owner(ibv_cq_ex_to_cq(cq));
  ibv_poll_cq_attr none{};
  EXPECT_EQ(ibv_start_poll(cq, &none), ENOENT);
  pass_through("reset");
  EXPECT_EQ(ibv_start_poll(cq, &none), ENOENT);
}

uint64_t status_number(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != name) {
  }
  status >> word;
  return std::stoull(word);
}

TEST(Usage, CountsObjectsAndEachRegistrationsPages) {
  const size_t page = getpagesize();
  {
    Node node({.shared_receives = true, .memory = 3 * page});
    const uint64_t pinned = usage().pinned_bytes;
    EXPECT_EQ(usage(), (hns_emu::Usage{1, 1, 1, 1, 0, 2, 1, 1, pinned}));
    EXPECT_EQ(usage(0), usage());
    EXPECT_EQ(usage(1), hns_emu::Usage{});
    EXPECT_GT(pinned, 2 * 4096 * 64 + node.memory.size());
    EXPECT_EQ(status_number("VmPin:") * 1024, pinned);

    uint8_t* last = &node.memory[page - 1 - reinterpret_cast<uintptr_t>(node.memory.data()) % page];
    const Region straddling(ibv_reg_mr(node.domain.get(), last, 2, 0));
    EXPECT_EQ(usage().pinned_bytes, pinned + 2 * page);
    node.qp.reset();
    node.qp.reset(node.create_qp());
    EXPECT_EQ(usage().pinned_bytes, pinned + 2 * page);

    pass_through("reset");
    EXPECT_EQ(usage(), (hns_emu::Usage{1, 1, 1, 2, 0, 2, 1, 1, 0}));
  }
  EXPECT_EQ(usage(), hns_emu::Usage{});
}

TEST(Usage, ALoweredLimitBindsRegionsAndQueues) {
  const auto body = [] {
    const Context context = open_device("hns_0");
    const decltype(Node::domain) domain(ibv_alloc_pd(context.get()));
    Bytes memory(1);
    const auto pin = [&] { return Region(ibv_reg_mr(domain.get(), memory.data(), 1, 0)); };
    const auto limit_to = [](rlim_t bytes) {
      const rlimit limit{bytes, bytes};
      require(setrlimit(RLIMIT_MEMLOCK, &limit) == 0, "setrlimit");
    };
    limit_to(getpagesize());
    Region only = pin();
    EXPECT_TRUE(only);
    EXPECT_EQ(pin() ? 0 : errno, ENOMEM);
    only.reset();
    EXPECT_FALSE(ibv_create_cq(context.get(), 1, nullptr, nullptr, 0));
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_TRUE(pin());
    limit_to(0);
    EXPECT_EQ(pin() ? 0 : errno, EPERM);
  };
  EXPECT_EQ(in_child(body), 0);
}

TEST(Usage, AChildKeepsAContextAlive) {
  Context context = open_device("hns_0");
  const pid_t child = fork();
  if (child == 0) _exit(static_cast<int>(sleep(120)));
  context.reset();
  EXPECT_EQ(usage().contexts, 1U);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_EQ(usage().contexts, 0U);
}

TEST(Usage, AChildKeepsItsDeadParentsQp) {
  const uint32_t first = Node().qp->qp_num;
  int gate[2];
  ASSERT_EQ(pipe(gate), 0);
  in_child([&] {
    const Node node;
    close(gate[1]);
    char byte = 0;
    _exit(fork() == 0 ? static_cast<int>(read(gate[0], &byte, 1)) : 0);
  });
  EXPECT_NE(Node().qp->qp_num, first);
  for (const int end : gate) close(end);
  EXPECT_TRUE(eventually([&] { return Node().qp->qp_num == first; }));
}

}  // namespace
}  // namespace emulator_test
