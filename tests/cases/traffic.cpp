// Requests that fail, and frames and greetings that come at the wrong time.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "protocol/greeting.hpp"
#include "scene.hpp"

namespace cases {
namespace {

using rebound::protocol::Greeting;
using rebound::protocol::Header;
using rebound::protocol::Kind;
using rebound::protocol::load;

constexpr size_t kOddLength = 3333;  // Of a message or a get, to tell its requests from others.

void break_link(const char* device) {
  inject(device, IBV_EVENT_QP_FATAL, qps(device).back().handle);
}

struct Defect {
  ibv_wr_opcode opcode;
  ibv_wc_status status;
  bool with_event = false;  // The requester is told by an event as well as by a completion.
};

// The emulated NICs find the defect themselves, so both ends see all that they would.
void spoil(ibv_send_wr& request, ibv_wc_status status) {
  if (status == IBV_WC_REM_ACCESS_ERR) request.wr.rdma.remote_addr = 8;
  if (status == IBV_WC_LOC_PROT_ERR) request.sg_list->addr = 8;
  if (status == IBV_WC_LOC_LEN_ERR) request.sg_list->length = INT32_MAX;
  if (status == IBV_WC_REM_INV_REQ_ERR) request.sg_list->length = rebound::protocol::kFrameSize + 1;
}

void draw_error(Defect defect) {
  Scene scene;
  const Memory local(scene.near, 2 * kOddLength, 1);
  const Memory remote(scene.far, 2 * kOddLength);
  const Endpoint ep = scene.near.connect(scene.far.address());
  std::atomic<int> attempts = 0;
  std::atomic<int> errors = 0;
  const Tap spoiler("ibv_post_send", kNear, [&](const Call& call) {
    if (call.request->opcode != defect.opcode || call.request->sg_list->length < 3000) return kPass;
    if (call.request->sg_list->length > 3500) return kPass;
    ++attempts;
    spoil(*call.request, defect.status);
    if (defect.with_event) inject(kNear, IBV_EVENT_QP_FATAL, call.qp);
    return kPass;
  });
  const Tap count_errors(kCompletion, kNear, [&](const Call& call) {
    errors += call.completion->status == defect.status;
    return kPass;
  });
  const Tap links("ibv_create_qp", kNear);

  Completion completion;
  const uct_iov_t iov = local.iov(0, kOddLength);
  const bool frame = defect.opcode == IBV_WR_SEND;
  submit({}, [&]() -> ssize_t {
    if (frame) return try_send(ep.get(), Bytes(kOddLength));
    const auto start = defect.opcode == IBV_WR_RDMA_WRITE ? uct_ep_put_zcopy : uct_ep_get_zcopy;
    return start(ep.get(), &iov, 1, remote.address(), remote.key(), &completion);
  });
  uct_ep_put_short(ep.get(), "flag", 4, remote.address(kOddLength), remote.key());
  // The program computes at first, so the background thread is the one to find out.
  await({}, "the request is tried again", [&] { return attempts >= 2; });
  await(scene.both, "the program gets the error", [&] {
    require(attempts <= 5 && links.seen() <= 5, "there is no storm of reconnects");
    return !scene.near.failures.empty() && (frame || completion.done());
  });
  const ucs_status_t status = scene.near.failures.back().second;
  require(errors != 0, "the request draws the error that was meant");
  require(status < 0 && flush(scene.both, ep.get()) == status &&
              try_send(ep.get(), {1}) == status && (frame || completion.status == status),
          "the operation, and those after it, end with the endpoint's error");

  // A frame is the channel's own, so one that cannot be sent ends the channel, and a new one
  // starts.
  Batch next(scene.near, scene.far);
  Batch& other = frame ? next : scene.batch;
  other.start();
  other.finish(scene.both);
  progress_for(scene.both, 20ms);
  require(attempts <= 5 && links.seen() <= 5, "the reconnects stop");
  require(remote.bytes() == Bytes(2 * kOddLength), "nothing after the request takes effect");
  require(
      scene.near.failures.size() == (frame ? 2 : 1) && scene.near.failures.back().first == ep.get(),
      "the endpoint fails once, and a transfer's fails alone");
  scene.near.failures.clear();
  if (frame) outages().resumed = outages().paused.load();  // Its outage has no line for its end.
}

CASE(request_always_draws_an_error) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND}) {
    draw_error({opcode, opcode == IBV_WR_SEND ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_ACCESS_ERR});
    draw_error({opcode, IBV_WC_LOC_PROT_ERR});
    draw_error({opcode, IBV_WC_LOC_LEN_ERR});
    draw_error({opcode, IBV_WC_LOC_LEN_ERR, true});
  }
}

// In the next attempt each side hears the other's offer from the last, as a call and as a reply.
CASE(late_greeting) {
  Scene scene;
  std::map<uint64_t, Greeting> old;  // By sender.
  Tap record("send", "", [&](const Call& call) {
    const auto greeting = load<Greeting>(call.bytes.data());
    if (greeting.type == Greeting::Type::kOffer) old[greeting.from.token] = greeting;
    return kPass;
  });
  scene.strand();
  break_link(kNear);
  scene.batch.finish(scene.both);
  scene.batch.run(scene.both);
  record.end();
  require(old.size() == 2, "both sides have made offers");

  // First only one side has begun the next attempt, and then both have.
  for (const bool both_begin : {false, true}) {
    scene.strand();
    const Tap connections("ibv_modify_qp to RTR", "");
    Tap replace("send", "", [&](const Call& call) {
      const Greeting& stale = old.at(load<Greeting>(call.bytes.data()).from.token);
      std::memcpy(call.bytes.data(), &stale, sizeof stale);
      return kPass;
    });
    if (both_begin) break_link(kFar);
    break_link(kNear);
    await(scene.both, "old calls and replies arrive", [&] { return replace.seen() >= 8; });
    require(connections.seen() == 0 && !scene.batch.completed(), "an old offer is ignored");
    replace.end();
    scene.batch.finish(scene.both);
    scene.batch.run(scene.both);
  }
}

// The first link's QP is kept alive, to play a network that has delayed that link's first packet.
CASE(late_packet) {
  Node near;
  Node far(kOnFar);
  const Nodes both{&near, &far};
  Batch batch(near, far);
  const Memory source(near, Batch::kLength, 0xff);
  const Memory canary(far, Batch::kLength);
  const Endpoint ep = near.connect(far.address());

  ibv_qp* ghost = nullptr;
  ibv_send_wr packet{};
  ibv_sge segment{};
  std::atomic<bool> captured = false;
  std::atomic<bool> arrived = false;
  const Tap delay("ibv_", kNear, [&](const Call& call) {
    if (!ghost && call.request) ghost = call.qp;
    if (ghost && call.qp == ghost) {
      if (call.request && call.request->opcode == IBV_WR_RDMA_WRITE && !captured) {
        segment = *call.request->sg_list;
        packet = *call.request;
        captured = true;
      }
      return kWithhold;
    }
    if (!captured || !ghost || !call.request || arrived) return kPass;
    // Its data goes to the other half of the buffer, which shows whether it was taken.
    packet.sg_list = &segment;
    packet.wr.rdma.remote_addr += Batch::kLength / 2;
    ibv_send_wr* refused = nullptr;
    arrived = ibv_post_send(ghost, &packet, &refused) == 0;
    return kPass;
  });
  Completion put;
  const uct_iov_t iov = source.iov(0, Batch::kLength / 2);
  submit(both,
         [&] { return uct_ep_put_zcopy(ep.get(), &iov, 1, canary.address(), canary.key(), &put); });
  batch.start();
  await(both, "a packet is on its way", [&] { return captured.load(); });
  const QpRecord old = qps(kFar).back();
  break_link(kNear);

  batch.finish(both);
  await(both, "the put completes", [&] { return put.done(); });
  const QpRecord fresh = qps(kFar).back();
  require(arrived && fresh.serial != old.serial && fresh.number == old.number,
          "the old packet reaches a new QP with the old number");
  Bytes expected(Batch::kLength);
  std::memset(expected.data(), 0xff, Batch::kLength / 2);
  require(put.status == UCS_OK && canary.bytes() == expected, "the old packet is ignored");
  require(logged("hns_0:1 paused") == 1, "the new link is undisturbed");
  finish_destroys();
}

// A frame is already in memory as its link stops, and its completion is polled only afterwards.
CASE(late_frame) {
  Scene scene;
  Tap hold(kCompletion, kFar, kWithhold);
  scene.batch.start();
  await(scene.both, "the frames arrive", [&] { return hold.struck() >= 2; });
  const size_t messages = scene.far.messages.size();
  const Tap late("ibv_destroy_qp", kFar, [&](const Call&) {
    hold.end();
    release_completions();
    return kPass;
  });
  Tap no_next_link("ibv_create_qp", kFar, EBUSY);
  break_link(kFar);
  await(scene.both, "the next attempt begins", [&] { return no_next_link.struck() != 0; });
  progress_for(scene.both, 5ms);
  require(scene.far.messages.size() == messages && scene.batch.remote().data()[4095] == 1,
          "the old link's frames are ignored");
  no_next_link.end();
  scene.batch.finish(scene.both);
}

// Every case checks each receive. Here each buffer of a region gets posted, in each layout.
CASE(receives_stay_in_their_regions) {
  constexpr size_t kKept = 300;  // More than one region holds.
  for (const char* shared : {"y", "n"}) {
    setenv("UCX_REBOUND_SRQ", shared, 1);
    for (const size_t alignment : {1, 128, 4096}) {
      Node near({.alignment = alignment});
      Node far(kOnFar);
      const Nodes both{&near, &far};
      std::vector<uint8_t*> kept;
      near.on_message = [&](uint8_t* data, size_t, unsigned flags) {
        require((flags & UCT_CB_PARAM_FLAG_DESC) != 0, "a long message may be kept");
        kept.push_back(data - Node::kHeadroom);
        return UCS_INPROGRESS;
      };
      const Endpoint ep = far.connect(near.address());
      take_receives();
      for (size_t i = 0; i < 2 * kKept; ++i) {
        if (i == kKept) reset(kNear);  // The regions then have new keys.
        send(both, ep.get(), Bytes(i % 2 == 0 ? 3000 : rebound::protocol::kMaxBody));
      }
      await(both, "every message arrives", [&] { return kept.size() == 2 * kKept; });
      const Receives receives = take_receives();
      require(
          receives.checked > 2 * kKept && receives.least_room < 2 * rebound::protocol::kFrameSize,
          "the last buffer of a region is among those checked");
      for (uint8_t* message : kept) uct_iface_release_desc(message);
      hns_emu::await_calm();
    }
  }
}

// A packed frame of fetches meets a target that has a burst of its own waiting. Returns whether it
// did: a tick can come between.
bool execute_behind_a_burst(bool link_stops) {
  constexpr uint64_t kAdds = 24;
  Scene scene;
  const Endpoint back = scene.far.connect(scene.near.address());
  const Memory counter(scene.far, sizeof(uint64_t));
  const auto executed = [&] {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(counter.data())).load();
  };
  std::array<std::atomic<uint64_t>, 64> adds_in{};  // By frame.
  std::atomic<int> shared_frames = 0;
  const Tap count("ibv_post_send", kNear, [&](const Call& call) {
    const auto* frame = reinterpret_cast<const std::byte*>(call.request->sg_list->addr);
    const auto header = load<Header>(frame);
    if (cargo_of(header.kind) != rebound::protocol::Cargo::kStores) return kPass;
    uint64_t records = 0;
    for_each_record(header.kind,
                    std::span(frame, call.request->sg_list->length).subspan(sizeof header),
                    [&](Kind, auto) { return ++records != 0; });
    adds_in.at(header.number) = records;
    shared_frames += records > 1;
    return kPass;
  });
  static thread_local bool polling = false;
  std::atomic<bool> met = false;
  const Tap acks("ibv_post_send", kFar, [&](const Call& call) {
    const auto header = load<Header>(reinterpret_cast<const void*>(call.request->sg_list->addr));
    uint64_t acked = 0;
    for (size_t frame = 0; frame <= header.received; ++frame) acked += adds_in.at(frame);
    require(executed() >= acked, "a frame is acknowledged only when all of it has been executed");
    if (!polling || header.kind != Kind::kPackedMessages || executed() == kAdds) return kPass;
    met = true;
    return link_stops ? EIO : kPass;
  });

  Tap hold("ibv_poll_cq", kFar, kWithhold);
  std::array<uint64_t, kAdds> fetched{};
  Completion fetches;
  fetches.count = 0;
  for (uint64_t i = 0; i < kAdds; ++i) {
    // The first of a burst go alone, and a reply to those would end the target's burst too early.
    const bool fetch = i >= 4;
    fetched[i] = fetch ? 0 : i;
    fetches.count += fetch;
    uct_ep_h ep = scene.batch.endpoint();
    submit({}, [&] {
      return fetch
                 ? uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &fetched[i], counter.address(),
                                         counter.key(), &fetches)
                 : uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, counter.address(), counter.key());
    });
  }
  scene.near.progress();
  for (uint64_t i = 0; i < 8; ++i) check(uct_ep_am_short(back.get(), 0, i, nullptr, 0));
  hold.end();
  polling = true;
  scene.far.progress();
  polling = false;

  await(scene.both, "all arrives",
        [&] { return fetches.done() && scene.near.messages.size() >= 8; });
  check(flush(scene.both, back.get()));
  for (uint64_t i = 0; i < kAdds; ++i) require(fetched[i] == i, "each fetch has its own reply");
  require(executed() == kAdds && scene.near.messages.size() == 8, "all takes effect once");
  return met && shared_frames != 0;
}

CASE(packed_frame_counts_only_whole) {
  for (const bool link_stops : {false, true}) {
    await({}, "a packed frame meets a burst", [=] { return execute_behind_a_burst(link_stops); });
  }
}

// A put's source can no longer be pinned when it is replayed. The program, which has not polled,
// is in the middle of a burst, and goes on with one kind of call.
void send_past_a_failure(
    const std::function<ssize_t(uct_ep_h, const Memory&, const Memory&)>& call) {
  Scene scene;
  const Memory source(scene.near, 1 << 20, 1);
  const Memory local(scene.near, Batch::kLength, 1);
  const Memory remote(scene.far, Batch::kLength, 2);
  const Endpoint ep = scene.near.connect(scene.far.address());
  const Tap swallowed = swallow(kNear);
  const Tap unpinnable("ibv_reg_mr", kNear, [&](const Call& pin) {
    const auto* middle = reinterpret_cast<const std::byte*>(source.data()) + (1 << 19);
    return std::to_address(pin.bytes.begin()) <= middle && middle < std::to_address(pin.bytes.end())
               ? EFAULT
               : kPass;
  });
  Completion put;
  const uct_iov_t iov = source.iov(0, Batch::kLength);
  submit({},
         [&] { return uct_ep_put_zcopy(ep.get(), &iov, 1, remote.address(), remote.key(), &put); });
  const size_t messages = scene.far.messages.size();
  int accepted = call(ep.get(), local, remote) >= 0;
  reset(kNear);
  await({}, "the replay fails", [&] {
    for (int i = 0; i < 4; ++i) uct_ep_am_short(ep.get(), 0, 0, nullptr, 0);
    if (accepted < 100 || unpinnable.struck() != 0) accepted += call(ep.get(), local, remote) >= 0;
    return unpinnable.struck() != 0;
  });
  await(scene.both, "the put ends", [&] { return put.done(); });
  require(accepted != 0 && put.status < 0, "the put fails with operations behind it");
  require(call(ep.get(), local, remote) == put.status && flush(scene.both, ep.get()) == put.status,
          "nothing more is accepted");
  // The burst may have spent every credit. Once this has been delivered, an ack returns them.
  send(scene.both, scene.batch.endpoint(), {0});
  await(scene.both, "a message arrives", [&] { return scene.far.messages.size() > messages; });
  check(uct_ep_check(scene.batch.endpoint(), 0, nullptr));
  check(flush(scene.both, scene.batch.endpoint()));
  scene.batch.run(scene.both);
  require(scene.far.messages.size() == messages + 2 && remote.bytes() == Bytes(Batch::kLength, 2) &&
              local.bytes() == Bytes(Batch::kLength, 1),
          "nothing behind the put takes effect");
  require(std::exchange(scene.near.failures, {}).size() == 1, "the endpoint fails once");
}

CASE(nothing_follows_a_failed_replay) {
  send_past_a_failure([](uct_ep_h ep, auto&, auto&) { return try_send(ep, Bytes(kOddLength)); });
  send_past_a_failure([](uct_ep_h ep, const Memory& local, const Memory& remote) {
    return uct_ep_put_short(ep, local.data(), 8, remote.address(), remote.key());
  });
  for (const auto start : {uct_ep_put_zcopy, uct_ep_get_zcopy}) {
    send_past_a_failure([start](uct_ep_h ep, const Memory& local, const Memory& remote) {
      const uct_iov_t iov = local.iov(0, Batch::kLength);
      return start(ep, &iov, 1, remote.address(), remote.key(), nullptr);
    });
  }
}

}  // namespace
}  // namespace cases
