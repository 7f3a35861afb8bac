// Endpoints, interfaces and processes that end at a bad moment.
#include <cstring>
#include <optional>
#include <thread>

#include "process.hpp"
#include "protocol/address.hpp"
#include "protocol/frame.hpp"
#include "scene.hpp"

namespace cases {
namespace {

using Context = Owned<ibv_context*>;

// In a lull, a sender's last word is a receipt for the ack that it has had.
constexpr size_t kReceiptLength =
    sizeof(rebound::protocol::Header) + sizeof(rebound::protocol::Receipt);

// Too long to be taken for a receipt.
Bytes hello() {
  return Bytes(kReceiptLength, 1);
}

// Null while the device refuses to open.
Context open_device(std::string_view name) {
  const Owned<ibv_device**> list(ibv_get_device_list(nullptr), ibv_free_device_list);
  for (ibv_device** device = list.get(); *device; ++device) {
    if ((*device)->name == name) return {ibv_open_device(*device), ibv_close_device};
  }
  return nullptr;
}

Tap on_event(ibv_event_type type, std::atomic<int>& count, int verdict) {
  return {kAsyncEvent, kNear, [type, &count, verdict](const Call& call) {
            if (call.event->event_type != type) return kPass;
            ++count;
            return verdict;
          }};
}

void close_amid_events(bool events_come_first) {
  Scene survivor;
  std::array<Node, 3> peers{Node(kOnFar), Node(kOnFar), Node(kOnFar)};
  std::list<Batch> doomed;
  std::list<Deletions> deletions;
  for (size_t i = 0; i < 2 * peers.size(); ++i) {
    doomed.emplace_back(survivor.near, peers[i / 2]).run({&survivor.near});
    deletions.emplace_back(doomed.back().endpoint());
  }
  survivor.strand();
  for (Batch& batch : doomed) batch.start();

  const int pauses = logged("hns_0:1 paused");
  const int resumptions = logged("hns_0:1 resumed");
  std::atomic<int> last_wqes = 0;
  std::atomic<int> fatals = 0;
  const Tap count_last_wqes = on_event(IBV_EVENT_QP_LAST_WQE_REACHED, last_wqes, kPass);
  const Tap count_fatals = on_event(IBV_EVENT_DEVICE_FATAL, fatals, kPass);
  const Tap epochs("ibv_alloc_pd", kNear);
  const auto raise_events = [all = qps(kNear)] {
    for (const QpRecord& qp : all) inject(kNear, IBV_EVENT_QP_LAST_WQE_REACHED, qp.handle);
    inject(kNear, IBV_EVENT_DEVICE_FATAL);
    inject(kNear, IBV_EVENT_DEVICE_FATAL);
  };
  Tap stays_away("ibv_get_device_list", "", ENODEV);
  if (events_come_first) {
    raise_events();
    await({}, "the events are read", [&] { return fatals == 2; });
    reset(kNear);
  }
  bool raised = events_come_first;
  const Tap as_the_first_qp_stops("ibv_modify_qp to ERR", kNear, [&](const Call&) {
    if (std::exchange(raised, true)) return kPass;
    raise_events();
    reset(kNear);
    return kPass;
  });
  for (Batch& batch : doomed) {
    batch.close();
    require(batch.cancelled() != 0, "the endpoint closes with work in flight");
  }
  require(last_wqes >= 1 && fatals >= 2, "the events come before the next progress call");

  stays_away.end();
  survivor.batch.finish(survivor.both);
  survivor.batch.run(survivor.both);
  require(epochs.seen() == 1, "the device is set up again once");
  require(logged("hns_0:1 paused") == pauses + 1 && logged("hns_0:1 resumed") == resumptions + 1,
          "one recovery is reported");
  for (const Deletions& endpoint : deletions) {
    require(endpoint.count() == 1, "each endpoint is freed once");
  }
  // Each peer can still be reached, and no completion has come again.
  for (Node& peer : peers) Batch(survivor.near, peer).run({&survivor.near});
  for (Batch& batch : doomed) batch.close();
}

CASE(close_amid_fatal_events) {
  close_amid_events(true);
  close_amid_events(false);
}

// Late completions either show up as their QP is destroyed, or are purged with it.
void close_with_late_completions(Scene& scene, Batch& inbound, bool purged) {
  constexpr int kMany = 100;
  std::atomic<int> last_wqes = 0;
  const Tap no_last_wqe = on_event(IBV_EVENT_QP_LAST_WQE_REACHED, last_wqes, kWithhold);
  Tap hold(kCompletion, kNear, kWithhold);
  Batch doomed(scene.near, scene.far);
  doomed.start(kMany);
  for (int i = 0; i < kMany; ++i) send(scene.both, inbound.endpoint(), Bytes(3000, i));
  await(scene.both, "completions are held", [&] { return hold.struck() >= 2 * kMany; });
  const Tap late("ibv_destroy_qp", kNear, [&](const Call&) {
    hold.end();
    purged ? discard_completions() : release_completions();
    return kPass;
  });
  doomed.close();
  require(doomed.cancelled() > kMany, "the endpoint closes with work outstanding");

  // The program has its buffers back, and may use them for anything.
  const Memory& buffers = doomed.local();
  const Bytes spoilt(buffers.bytes().size(), 0xdd);
  std::memcpy(buffers.data(), spoilt.data(), spoilt.size());
  hns_emu::forbid(buffers.data(), spoilt.size());
  scene.batch.run(scene.both);
  check(flush(scene.both, inbound.endpoint()));
  await(scene.both, "the messages arrive", [&] { return scene.near.messages.size() >= kMany; });
  hns_emu::allow(buffers.data(), spoilt.size());
  require(buffers.bytes() == spoilt, "nothing touches a buffer that has returned");
  doomed.close();
  require(scene.near.messages.size() == kMany, "each message arrives once");
  for (int i = 0; i < kMany; ++i) {
    require(scene.near.messages[i] == Bytes(3000, i), "the messages keep their order");
  }
  scene.near.messages.clear();
}

CASE(close_with_late_completions) {
  Scene scene;
  Batch inbound(scene.far, scene.near);
  // The receive queue deepens with use, and must outlast the completions that are held.
  for (int i = 0; i < 600; ++i) send(scene.both, inbound.endpoint(), Bytes(3000));
  await(scene.both, "the messages arrive", [&] { return scene.near.messages.size() == 600; });
  scene.near.messages.clear();
  const auto close_ten = [&] {
    for (int i = 0; i < 10; ++i) close_with_late_completions(scene, inbound, i % 2 == 0);
    return registered_bytes(kNear);
  };
  // The pool would grow by 4 MiB or more if one kind of the transport's own buffers stayed out.
  const size_t before = close_ten();
  require(close_ten() < before + (size_t{3} << 20), "the transport's buffers return too");
}

struct Exit {
  bool removed;      // Otherwise the device is in mid-reset.
  bool closes;       // Otherwise it leaves everything open.
  bool unreachable;  // The control network has gone with the device.
};

void exit_in_outage(const Line& parent, Exit how) {
  const auto far = parent.hear<Address>();
  std::atomic<bool> receipt = false;
  const Tap arrivals(kCompletion, kNear, [&](const Call& call) {
    if (call.completion->opcode == IBV_WC_RECV && call.completion->byte_len == kReceiptLength)
      receipt = true;
    return kPass;
  });
  std::optional<Node> node(std::in_place);
  parent.say(node->address());
  Endpoint ep = node->connect(far);
  await({&*node}, "the question arrives", [&] { return !node->messages.empty(); });

  send({&*node}, ep.get(), {2});
  check(flush({&*node}, ep.get()));
  await({&*node}, "the peer is known to have its ack", [&] { return receipt.load(); });
  node->progress();  // It waits for a thread that is still acting on the receipt.

  const Tap no_route("connect", "", how.unreachable ? ENETUNREACH : kPass);
  const Tap no_device("ibv_open_device", kNear, ENOENT);
  hns_emu::strike("reset", kNear, how.removed ? 8 : 200'000);
  if (how.removed) await({}, "the device is closed", [] { return census(kNear).contexts == 0; });
  await({}, "the device is away", [] {
    const Inside untapped;
    return census(kNear).contexts == 0 || !open_device(kNear);
  });
  parent.say(true);
  if (how.closes) {
    ep.reset();
    node.reset();
  }
  std::exit(0);
}

// The outage, like the recovery time-out, outlasts the wait for the exit many times.
CASE(exit_while_the_device_is_away) {
  std::list<Process> programs;
  for (int i = 0; i < 8; ++i) {
    const Exit how{(i & 1) != 0, (i & 2) != 0, (i & 4) != 0};
    programs.emplace_back([how](const Line& parent) { exit_in_outage(parent, how); });
  }
  Node far(kOnFar);
  for (Process& program : programs) {
    program.say(far.address());
    const Endpoint ep = far.connect(program.hear<Address>());
    send({&far}, ep.get(), hello());
    require(program.hear<bool>() && program.ready(), "the program exits while its device is away");
    require(program.wait() == 0, "the program exits cleanly");
    hns_emu::hurry();
    hns_emu::await_calm();
    require(flush({&far}, ep.get()) == UCS_OK && far.failures.empty(), "the peer is owed nothing");
  }
  await({&far}, "every answer arrives", [&] { return far.messages.size() == programs.size(); });
}

CASE(owed_goodbye_is_lost_after_connecting) {
  Node near;
  std::optional<Node> far(std::in_place, kOnFar);
  const Endpoint ep = near.connect(far->address());
  send({&near}, ep.get(), {1});
  check(flush({&near, &*far}, ep.get()));
  const Tap no_acks = swallow(kFar);
  send({&near}, ep.get(), {2});
  await({&near, &*far}, "the message arrives", [&] { return far->messages.size() == 2; });

  bool first = true;
  const Tap lost("send", "",
                 [&](const Call&) { return std::exchange(first, false) ? kWithhold : kPass; });
  far.reset();
  require(lost.struck() == 1 && lost.seen() > 1, "the goodbye is said again");
  require(flush({&near}, ep.get()) == UCS_OK && near.failures.empty(), "the sender has its ack");
}

// Sleeps on its descriptor, in a thread of its own, until a message comes.
class Waiter {
 public:
  Waiter() : thread_([this] { wait(); }) {}
  ~Waiter() { thread_.join(); }

  const Address& address() const { return address_; }
  bool waits() const { return waits_; }

 private:
  void wait() {
    for (; node_.messages.empty(); node_.progress()) {
      pollfd event{node_.arm(), POLLIN, 0};
      if (event.fd < 0) continue;
      waits_ = true;
      require(poll(&event, 1, 60'000) == 1, "the waiting thread wakes");
    }
    waits_ = false;
  }

  Node node_;
  const Address address_ = node_.address();
  std::atomic<bool> waits_ = false;
  std::thread thread_;
};

void tear_down_beside_a_waiter() {
  const Node caller(kOnFar);
  const Waiter waiter;
  const Endpoint to_waiter = caller.connect(waiter.address());
  check(uct_ep_check(to_waiter.get(), 0, nullptr));  // This gives the waiter its queues.
  check(flush({&caller}, to_waiter.get()));
  await({}, "the thread waits for events", [&] { return waiter.waits(); });
  {
    Scene scene;
    scene.strand();
    reset(kNear);
    scene.batch.finish(scene.both);

    // The program's own teardown then meets a second reset.
    scene.strand();
    const Tap stays_away("ibv_get_device_list", "", ENODEV);
    reset(kNear);
    scene.batch.close();
    require(scene.batch.cancelled() != 0, "the endpoint closes with work in flight");
  }
  require(waiter.waits(), "the thread has waited throughout");
  send({&caller}, to_waiter.get(), {1});
  check(flush({&caller}, to_waiter.get()));
}

CASE(every_destroy_fails) {
  const std::array refusals{
      Tap("ibv_destroy_qp", kNear, EIO),  Tap("ibv_destroy_srq", kNear, EIO),
      Tap("ibv_destroy_cq", kNear, EIO),  Tap("ibv_destroy_comp_channel", kNear, EIO),
      Tap("ibv_dereg_mr", kNear, EIO),    Tap("ibv_dealloc_pd", kNear, EIO),
      Tap("ibv_close_device", kNear, EIO)};
  tear_down_beside_a_waiter();
  // The last interface closed on a working device. There a QP that survives its destroy could still
  // run, so the background thread keeps its buffers until the time-out or, as here, the next reset.
  reset(kNear);
  await({}, "the last teardown finishes", [] { return census(kNear) == Census{}; });
  for (const Tap& refusal : refusals) {
    require(refusal.struck() >= 3, "each kind of destroy fails in each reset");
  }
}

struct Introduction {
  Address address;
  PackedKey key;
  uint64_t memory;
};

// Takes the old process's port, unless it is that one. Tells what it has received, when asked.
void serve(const Line& parent) {
  setenv("UCX_REBOUND_CONTROL_PORTS", parent.hear<std::array<char, 16>>().data(), 1);
  Node node(kOnFar);
  const Memory memory(node, Batch::kLength);
  parent.say(Introduction{node.address(), memory.packed_key(), memory.address()});
  while (parent.hear<bool>()) {
    while (node.progress() != 0) {
    }
    parent.say(node.messages == std::vector<Bytes>{hello()} &&
               memory.bytes() == Bytes(Batch::kLength));
  }
}

// The emulator takes a moment to free what a dead process had.
void await_free_qp_number(uint32_t number) {
  const Context context = open_device(kFar);
  const Owned<ibv_pd*> domain(ibv_alloc_pd(context.get()), ibv_dealloc_pd);
  const Owned<ibv_cq*> cq(ibv_create_cq(context.get(), 1, nullptr, nullptr, 0), ibv_destroy_cq);
  await({}, "the dead process's QP number is free", [&] {
    ibv_qp_init_attr wanted{nullptr, cq.get(), cq.get(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
    const Owned<ibv_qp*> qp(ibv_create_qp(domain.get(), &wanted), ibv_destroy_qp);
    return qp && qp->qp_num == number;
  });
}

CASE(newcomer_has_the_dead_peers_address) {
  setenv("UCX_REBOUND_TIMEOUT", "8ms", 1);
  Process dying(serve);
  Process newcomer(serve);
  Node near;
  std::atomic<uint32_t> far_qp = 0;
  const Tap connections("ibv_modify_qp to RTR", kNear, [&](const Call& call) {
    far_qp = call.attributes->dest_qp_num;
    return kPass;
  });
  std::atomic<int> receipts = 0;
  const Tap posts("ibv_post_send", kNear, [&](const Call& call) {
    receipts += call.request->sg_list->length == kReceiptLength;
    return kPass;
  });
  const auto greet = [&](const Introduction& peer) {
    const int before = receipts;
    Endpoint ep = near.connect(peer.address);
    send({&near}, ep.get(), hello());
    await({&near}, "the link falls quiet", [&] { return receipts > before; });
    check(flush({&near}, ep.get()));
    return ep;
  };
  const auto control_address = [](const Introduction& peer) {
    rebound::protocol::InterfaceAddress address{};
    std::memcpy(&address, peer.address.iface.data(), sizeof address);
    return std::pair(address.hosts, address.port);
  };

  std::array<char, 16> ports{"30000-30999"};
  dying.say(ports);
  const auto old = dying.hear<Introduction>();
  const Endpoint old_ep = greet(old);
  const uint32_t old_qp = far_qp;
  dying.signal(SIGKILL);
  dying.wait();
  await_free_qp_number(old_qp);

  std::snprintf(ports.data(), ports.size(), "%d", control_address(old).second);
  newcomer.say(ports);
  const auto fresh = newcomer.hear<Introduction>();
  const Endpoint fresh_ep = greet(fresh);
  require(control_address(fresh) == control_address(old) && far_qp == old_qp &&
              fresh.memory == old.memory,
          "the newcomer has the old one's address, QP number and memory");
  require(near.failures.empty(), "the death has gone unnoticed");

  const int posted = posts.seen();
  const Memory source(near, Batch::kLength, 0xff);
  const uct_iov_t iov = source.iov(0, Batch::kLength);
  Completion put;
  require(uct_ep_put_zcopy(old_ep.get(), &iov, 1, old.memory, unpack(near, old.key)->rkey, &put) ==
              UCS_INPROGRESS,
          "the old endpoint takes a put");
  send({&near}, old_ep.get(), {2});
  await({&near}, "the put ends", [&] { return put.done(); });
  require(posts.seen() > posted, "the work went to the newcomer's QP number");
  require(put.status == UCS_ERR_CONNECTION_RESET, "the put fails");

  check(uct_ep_check(fresh_ep.get(), 0, nullptr));
  require(flush({&near}, fresh_ep.get()) == UCS_OK && connections.seen() == 2,
          "the newcomer's link is undisturbed, and no other is made");
  require(near.failures == decltype(near.failures){{old_ep.get(), UCS_ERR_CONNECTION_RESET}},
          "the old endpoint fails once, and alone");
  newcomer.say(true);
  require(newcomer.hear<bool>(), "nothing is replayed into the newcomer");
}

}  // namespace
}  // namespace cases
