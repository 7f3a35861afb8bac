// Memory that cannot be registered, and links that nobody needs.
#include <sys/mman.h>
#include <sys/resource.h>

#include "process.hpp"
#include "scene.hpp"

namespace cases {
namespace {

constexpr size_t kLength = 1 << 16;

Owned<void*> map_memory(int protection) {
  void* memory = mmap(nullptr, kLength, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "memory is mapped");
  return {memory, [](void* mapped) { munmap(mapped, kLength); }};
}

bool registers(const Node& node, void* memory) {
  uct_mem_h handle = nullptr;
  if (uct_md_mem_reg(node.md(), memory, kLength, UCT_MD_MEM_ACCESS_ALL, &handle) != UCS_OK) {
    return false;
  }
  check(uct_md_mem_dereg(node.md(), handle));
  return true;
}

// A peer's put is stored by the CPU, which would fault there.
CASE(bad_memory_is_refused_without_the_device) {
  Scene scene;
  const Tap busy("ibv_reg_mr", kFar, EBUSY);
  require(!registers(scene.far, map_memory(PROT_READ).get()), "read-only memory is refused");
  const Owned<void*> holed = map_memory(PROT_READ | PROT_WRITE);
  mprotect(static_cast<char*>(holed.get()) + kLength / 2, kLength / 2, PROT_NONE);
  require(!registers(scene.far, holed.get()), "memory that ends too soon is refused");

  const Owned<void*> sound = map_memory(PROT_READ | PROT_WRITE);
  const Memory target(scene.far, sound.get(), kLength);
  require(busy.struck() >= 3, "the device has vouched for none of it");
  uct_ep_h ep = scene.batch.endpoint();
  submit(scene.both, [&] { return uct_ep_put_short(ep, "x", 1, target.address(), target.key()); });
  check(flush(scene.both, ep));
  require(target.data()[0] == 'x' && outages().paused == 0, "sound memory takes a put at once");
}

CASE(command_socket_is_optional) {
  const Tap denied("bind", "", [first = true](const Call&) mutable {
    return std::exchange(first, false) ? EACCES : kPass;
  });
  Scene scene;
  scene.batch.run(scene.both);
  require(logged("'rebound pause' will not reach this process: bind") == 1, "a warning says why");
}

CASE(target_meets_the_locked_memory_limit) {
  setenv("UCX_REBOUND_FAILURE", "warn", 1);
  Scene scene;
  const Owned<void*> memory = map_memory(PROT_READ | PROT_WRITE);
  const Memory target(scene.far, memory.get(), kLength);
  reset(kFar);
  hns_emu::await_calm();
  scene.batch.run(scene.both);

  const rlimit low{kLength, kLength};
  require(setrlimit(RLIMIT_MEMLOCK, &low) == 0, "the limit is lowered");
  const Endpoint ep = scene.near.connect(scene.far.address());
  const uct_iov_t iov = scene.batch.local().iov(0, Batch::kLength);
  Completion get;
  submit(scene.both,
         [&] { return uct_ep_get_zcopy(ep.get(), &iov, 1, target.address(), target.key(), &get); });
  await(scene.both, "the get ends", [&] { return get.done(); });
  require(get.status == UCS_ERR_IO_ERROR && logged("the peer's locked-memory limit") == 1,
          "the error names the limit");
  require(std::exchange(scene.near.failures, {}).size() == 1, "one endpoint fails");
}

// The kernel charges a region once for each device.
CASE(memory_that_fits_only_once_waits_for_its_port) {
  setenv("UCX_REBOUND_FAILOVER", "y", 1);
  setenv("UCX_REBOUND_FAILBACK_DELAY", "0", 1);
  Scene scene;
  const Owned<void*> memory = map_memory(PROT_READ | PROT_WRITE);
  const Memory source(scene.near, memory.get(), kLength);
  source.data()[0] = 7;
  hns_emu::strike("port-flap", kNear, 100'000);
  scene.batch.run(scene.both);
  require(logged("moves to hns_1:1") == 1, "the channel has moved");
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const rlimit low{kLength, before.rlim_max};
  require(setrlimit(RLIMIT_MEMLOCK, &low) == 0, "the limit is lowered");

  const Memory& target = scene.batch.remote();
  const uct_iov_t iov = source.iov(0, Batch::kLength);
  Completion put;
  submit(scene.both, [&] {
    return uct_ep_put_zcopy(scene.batch.endpoint(), &iov, 1, target.address(), target.key(), &put);
  });
  await(scene.both, "a warning names the limit", [] { return logged("locked-memory limit") == 1; });
  require(!put.done(), "the put waits");
  const Tap still_no_room("ibv_reg_mr", kFar, ENOMEM);
  require(setrlimit(RLIMIT_MEMLOCK, &before) == 0, "there is room for queues again");
  hns_emu::hurry();
  await(scene.both, "the put completes on the first port",
        [&] { return put.done() && logged("back on hns_0:1") == 1; });
  require(put.status == UCS_OK && target.data()[0] == 7, "it has landed");
}

CASE(links_of_dead_clients_are_freed) {
  std::list<Process> clients;
  for (int i = 0; i < 4; ++i) {
    clients.emplace_back([](const Line& parent) {
      const Node node(kOnFar);
      const Endpoint ep = node.connect(parent.hear<Address>());
      send({&node}, ep.get(), {1});
      parent.say(flush({&node}, ep.get()));
      parent.hear<bool>();
    });
  }
  Node server;
  for (Process& client : clients) {
    client.say(server.address());
    check(client.hear<ucs_status_t>());
  }
  const QpRecord living = qps(kNear).front();
  progress_for({&server}, 100ms);  // Until the last acks have gone, a death would be noticed.
  clients.erase(std::next(clients.begin()), clients.end());
  progress_for({&server}, 1100ms);

  std::array<Node, 2> newcomers{Node(kOnFar), Node(kOnFar)};
  for (Node& newcomer : newcomers) Batch(newcomer, server).run({&newcomer, &server});
  await({&server}, "only the living have links", [] { return census(kNear).qps == 3; });
  require(qps(kNear).front().serial == living.serial, "the idle client keeps its link");
}

}  // namespace
}  // namespace cases
