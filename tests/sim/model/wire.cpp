// Reliable connections, a request at a time. A WRITE or SEND takes effect on arrival, but a READ is
// served only as it completes, so that what follows it can overtake it.
#include <cstring>

#include "model/nic.hpp"

namespace sim {
namespace {

constexpr uint32_t kPsnMask = 0xffffff;

enum class Verdict : uint8_t { kTaken, kSilence, kAgain, kNotReady, kRejected };

const char* verb(ibv_wr_opcode opcode) {
  if (opcode == IBV_WR_SEND) return "SEND";
  return opcode == IBV_WR_RDMA_READ ? "READ" : "WRITE";
}

std::string name(const Qp& qp) {
  return format("%s %s QP %u", qp.home->process->name.c_str(), qp.device().name.c_str(), qp.qp_num);
}

bool permits(const Qp& qp, uint32_t key, uint64_t address, size_t length, unsigned access) {
  const Mr* mr = qp.home->life->mrs.find(key >> 8);
  if (!mr || mr->pd != qp.pd || (mr->access & access) != access) return false;
  const auto begin = reinterpret_cast<uintptr_t>(mr->addr);
  return address >= begin && address + length <= begin + mr->length;
}

std::byte* touch(const Qp& qp, uint64_t address, size_t length, bool writes) {
  if (qp.destroyed) mark<"sim: a QP touches memory after its destroy">();
  if (Watcher* watcher = qp.device().fabric.watcher_of(address)) {
    watcher->on_access(address, length, writes);
  }
  return reinterpret_cast<std::byte*>(address);
}

std::span<const ibv_sge> segments_of(const Request& request) {
  return {request.segments.data(), request.count};
}

bool permits(const Qp& qp, const Request& request) {
  return std::ranges::all_of(segments_of(request), [&](const ibv_sge& part) {
    return permits(qp, part.lkey, part.addr, part.length, 0);
  });
}

void complete(Qp& qp, ibv_cq* cq, ibv_wc entry, uint64_t frees) {
  if (qp.device().failing() && dice().one_in(12)) qp.mute = true;
  if (qp.mute) return mark<"sim: a completion is lost">();
  entry.qp_num = qp.qp_num;
  static_cast<Cq*>(cq)->push({entry, &qp, frees});
}

void complete_send(Qp& qp, ibv_wc_status status) {
  const Request& request = qp.sends.front();
  if (status != IBV_WC_SUCCESS || (request.flags & IBV_SEND_SIGNALED) != 0) {
    complete(qp, qp.send_cq, {.wr_id = request.id, .status = status},
             qp.posted - qp.sends.size() + 1);
  }
  qp.sends.pop_front();
  qp.rung -= qp.rung != 0;
  qp.taken -= qp.taken != 0;
}

void fail(Qp& qp, ibv_wc_status status) {
  SIM_TRACE("%s fails request %lu: %s", name(qp).c_str(), qp.sends.front().id,
            ibv_wc_status_str(status));
  complete_send(qp, status);
  qp.halt(!qp.device().resetting());
}

// The responder.

bool permits(const Qp& qp, const Packet& packet) {
  if (packet.opcode == IBV_WR_SEND) return true;
  return permits(
      qp, packet.rkey, packet.address, packet.length,
      packet.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
}

void reject(Qp& qp, const Packet& packet) {
  mark<"sim: the NIC rejects a key">();
  SIM_TRACE("%s rejects key %#x", name(qp).c_str(), packet.rkey);
  Watcher* watcher = qp.device().fabric.watcher_of(packet.address);
  if (watcher && !qp.device().failing()) watcher->on_bad_key(packet.address);
  qp.halt(!qp.device().resetting());
  raise_event(*qp.home, {{.qp = &qp}, IBV_EVENT_QP_ACCESS_ERR}, &qp);
}

// Stores the first `length` bytes. False if there is no receive for them.
bool place(Qp& qp, const Packet& packet, size_t length) {
  const bool whole = length == packet.length;
  if (packet.opcode == IBV_WR_RDMA_WRITE) {
    SIM_TRACE("%s places %zu of a WRITE's %u bytes", name(qp).c_str(), length, packet.length);
    if (length != 0)
      std::memcpy(touch(qp, packet.address, length, true), packet.data.data(), length);
    return true;
  }
  if (!qp.filling) {
    Receives& receives = qp.receives();
    if (receives.posted.empty() || receives.broken) return false;
    qp.filling = receives.posted.front();
    receives.posted.pop_front();
  }
  const Receive receive = *qp.filling;
  const ibv_sge& into = receive.segment;
  if (!permits(qp, into.lkey, into.addr, into.length, IBV_ACCESS_LOCAL_WRITE)) {
    SIM_REQUIRE(qp.device().failing(), "a receive lies outside its registration");
    return false;
  }
  SIM_REQUIRE(packet.length <= into.length, "a frame is longer than a receive");
  std::memcpy(reinterpret_cast<void*>(into.addr), packet.data.data(), length);
  if (!whole) return true;
  SIM_TRACE("%s receives %u bytes", name(qp).c_str(), packet.length);
  qp.filling.reset();
  complete(qp, qp.recv_cq, {.wr_id = receive.id, .opcode = IBV_WC_RECV, .byte_len = packet.length},
           0);
  return true;
}

// A failing NIC loses only a suffix.
void land(Qp& qp) {
  if (qp.limbo.empty() || !qp.live()) return;
  const Packet packet = std::move(qp.limbo.front());
  qp.limbo.erase(qp.limbo.begin());
  if (qp.device().resetting()) mark<"sim: a request lands after the reset has begun">();
  if (qp.successor) mark<"sim: a request lands after its channel has moved on">();
  const bool whole = !dice().one_in(8);
  if (permits(qp, packet) &&
      place(qp, packet, whole ? packet.length : dice().below(packet.length)) && whole) {
    return;
  }
  mark<"sim: an acknowledged request is cut short">();
  qp.cut = true;
  qp.limbo.clear();
}

Verdict hold(Qp& qp, const Packet& packet) {
  if (packet.opcode == IBV_WR_RDMA_READ) {
    return qp.limbo.empty() && !qp.cut ? Verdict::kTaken : Verdict::kSilence;
  }
  SIM_TRACE("%s acknowledges a %s that is not in memory", name(qp).c_str(), verb(packet.opcode));
  if (qp.cut) {
    mark<"sim: an acknowledged request is lost">();
  } else {
    qp.limbo.push_back(packet);
    // Some hold everything back for long enough that the channel can move meanwhile.
    if (qp.lands_from == Time())
      qp.lands_from = now() + (dice().one_in(3) ? dice().spread(1ms, 50ms) : 0s);
    const Duration delay = dice().spread(200ns, dice().one_in(2) ? 20us : 20ms);
    scheduler().after(std::max(qp.lands_from, now()) - now() + delay, [&qp] { land(qp); });
  }
  return Verdict::kTaken;
}

// Nothing but the number and the PSN says whose packet it is. An error waits for its turn.
Verdict accept(Qp& qp, const Packet& packet, bool its_turn) {
  const uint32_t ahead = (packet.psn - qp.receive_psn) & kPsnMask;
  if (ahead != 0) return ahead > kPsnMask / 2 ? Verdict::kTaken : Verdict::kSilence;
  if (!permits(qp, packet)) {
    if (!its_turn) return Verdict::kAgain;
    if (!qp.limbo.empty() || qp.cut) return Verdict::kSilence;
    reject(qp, packet);
    return Verdict::kRejected;
  }
  if (qp.device().failing()) {
    if (hold(qp, packet) != Verdict::kTaken) return Verdict::kSilence;
  } else if (packet.opcode != IBV_WR_RDMA_READ) {
    const Options& options = qp.device().fabric.options;
    const bool whole = !dice().one_in(options.cut_odds);
    if (!place(qp, packet, whole ? packet.length : dice().below(packet.length))) {
      return Verdict::kNotReady;
    }
    if (!whole) return Verdict::kAgain;
    if (packet.opcode == IBV_WR_SEND && dice().one_in(options.echo_odds) &&
        place(qp, packet, packet.length)) {
      mark<"sim: a frame is received twice">();
    }
  }
  qp.receive_psn = (qp.receive_psn + 1) & kPsnMask;
  return Verdict::kTaken;
}

Qp* listening(Device& device, uint32_t number) {
  Qp* qp = device.life().qps.find(number);
  return qp && qp->live() && qp->state >= IBV_QPS_RTR && device.has_gid_at(qp->gid_slot) ? qp
                                                                                         : nullptr;
}

// The requester.

Qp* reach(const Qp& qp) {
  const bool passes =
      qp.far_device && qp.far_device->hears(qp.device()) && qp.device().has_gid_at(qp.gid_slot);
  return passes ? listening(*qp.far_device, qp.far_number) : nullptr;
}

// A QP answers whoever it is connected to, not whoever has sent.
bool answers(const Qp& far, const Qp& qp) {
  return far.far_device == &qp.device() && far.far_number == qp.qp_num &&
         qp.device().hears(far.device());
}

// The source is read afresh for each attempt.
const Packet& packet_of(const Qp& qp, const Request& request) {
  static auto& packet = *new Packet;
  packet = {request.opcode,  request.psn,  request.length,
            request.address, request.rkey, std::move(packet.data)};
  packet.data.clear();
  if (request.opcode == IBV_WR_RDMA_READ) return packet;
  if (request.count == 0)
    packet.data.assign(&request.inlined[0], &request.inlined[0] + request.length);
  for (const ibv_sge& part : segments_of(request)) {
    const std::byte* from = touch(qp, part.addr, part.length, false);
    packet.data.insert(packet.data.end(), from, from + part.length);
  }
  return packet;
}

void straggle(const Qp& qp, const Packet& packet) {
  scheduler().after(dice().spread(10us, 100ms),
                    [to = qp.far_device, number = qp.far_number, first = reach(qp), packet] {
                      Qp* far = listening(*to, number);
                      if (!far || far == first) return;
                      mark<"sim: an old packet reaches a new QP">();
                      const uint32_t before = far->receive_psn;
                      accept(*far, packet, true);
                      // It may be the QP that it was meant for, connected since.
                      SIM_REQUIRE(!first || far->receive_psn == before,
                                  "%s takes a packet of an old link", name(*far).c_str());
                    });
}

Verdict transmit(Qp& qp) {
  const Request& request = qp.sends[qp.taken];
  if (!permits(qp, request)) {
    if (qp.taken != 0) return Verdict::kAgain;
    for (const ibv_sge& part : segments_of(request)) touch(qp, part.addr, part.length, false);
    SIM_REQUIRE(qp.device().failing(), "%s was given a stale local key", name(qp).c_str());
    fail(qp, IBV_WC_LOC_PROT_ERR);
    return Verdict::kRejected;
  }
  const Packet& packet = packet_of(qp, request);
  if (qp.far_device && dice().one_in(qp.device().fabric.options.straggler_odds)) {
    straggle(qp, packet);
  }
  Qp* far = reach(qp);
  if (!far) return Verdict::kSilence;
  const bool answered = answers(*far, qp);
  SIM_REQUIRE(!qp.successor || far->tokens != std::pair(qp.tokens.second, qp.tokens.first) ||
                  (far->far_device == &qp.device() && far->far_number == qp.qp_num) ||
                  qp.device().fabric.short_of_qps,
              "%s has a number that its peer's old NIC still sends to", name(*far).c_str());
  const Verdict verdict = accept(*far, packet, qp.taken == 0);
  if (!answered) return Verdict::kSilence;
  if (verdict == Verdict::kRejected && !qp.sends.empty()) fail(qp, IBV_WC_REM_ACCESS_ERR);
  if (verdict == Verdict::kTaken) ++qp.taken;
  return verdict;
}

Verdict serve_read(Qp& qp) {
  const Request& request = qp.sends.front();
  Qp* far = reach(qp);
  if (!far || !answers(*far, qp) || !permits(qp, request)) return Verdict::kSilence;
  if (const Packet& packet = packet_of(qp, request); !permits(*far, packet)) {
    reject(*far, packet);
    if (!qp.sends.empty()) fail(qp, IBV_WC_REM_ACCESS_ERR);
    return Verdict::kRejected;
  }
  const bool whole =
      !dice().one_in(qp.device().failing() ? 6 : qp.device().fabric.options.cut_odds);
  size_t left = whole ? request.length : dice().below(request.length);
  SIM_TRACE("%s gets %zu of a READ's %u bytes", name(qp).c_str(), left, request.length);
  const std::byte* from = touch(*far, request.address, request.length, false);
  for (const ibv_sge& part : segments_of(request)) {
    const size_t length = std::min<size_t>(left, part.length);
    std::memcpy(touch(qp, part.addr, part.length, true), from, length);
    from += length;
    left -= length;
  }
  return whole ? Verdict::kTaken : Verdict::kAgain;
}

Verdict take_ack(Qp& qp) {
  if (dice().one_in(qp.device().fabric.options.ack_loss_odds)) {
    mark<"sim: a delivered request is read again">();
    qp.taken = 0;
    return Verdict::kAgain;
  }
  const bool reads = qp.sends.front().opcode == IBV_WR_RDMA_READ;
  const Verdict verdict = reads ? serve_read(qp) : Verdict::kTaken;
  if (verdict == Verdict::kSilence) qp.taken = 0;
  if (verdict != Verdict::kTaken) return verdict;
  complete_send(qp, IBV_WC_SUCCESS);
  qp.retries = qp.rnr_waits = 0;
  return verdict;
}

void step(Qp& qp);

void schedule(Qp& qp, Duration delay) {
  if (qp.rung == 0 || std::exchange(qp.scheduled, true)) return;
  const Options& options = qp.device().fabric.options;
  const bool stalls = dice().one_in(qp.device().failing() ? 6 : options.stall_odds);
  scheduler().after(delay + dice().spread(200ns, stalls ? 5ms : options.latency),
                    [&qp] { step(qp); });
}

void step(Qp& qp) {
  qp.scheduled = false;
  Verdict verdict = Verdict::kTaken;
  for (uint32_t turns = 1 + dice().below(8); turns != 0 && verdict == Verdict::kTaken; --turns) {
    if (!qp.live() || qp.frozen || qp.rung == 0) return;
    const bool sends = qp.taken < qp.rung && (qp.taken == 0 || !dice().one_in(3));
    verdict = sends ? transmit(qp) : take_ack(qp);
  }
  if (!qp.live()) return;
  // What the far NIC has taken completes before any wait.
  if (qp.taken != 0 || verdict == Verdict::kTaken || verdict == Verdict::kAgain) {
    return schedule(qp, 0s);
  }
  if (verdict == Verdict::kNotReady) {
    mark<"sim: a SEND finds no receive">();
    return schedule(qp, 100us * (1 << std::min(qp.rnr_waits++, 10)));
  }
  if (qp.retries++ == qp.retry_limit) return fail(qp, IBV_WC_RETRY_EXC_ERR);
  schedule(qp, qp.ack_timeout);
}

}  // namespace

void Qp::ring_doorbell() {
  rung = sends.size();
  schedule(*this, 0s);
}

void Qp::last_gasp() {
  if (!live()) return;
  for (size_t turns = dice().below(limbo.size() + 1); turns != 0; --turns) land(*this);
  for (size_t i = 0; i < rung; ++i) {
    for (const ibv_sge& part : segments_of(sends[i])) {
      if (permits(*this, part.lkey, part.addr, part.length, 0)) {
        touch(*this, part.addr, part.length, sends[i].opcode == IBV_WR_RDMA_READ);
      }
    }
  }
}

void Qp::halt(bool flush) {
  state = IBV_QPS_ERR;
  if (!flush) return;
  while (!sends.empty()) complete_send(*this, IBV_WC_WR_FLUSH_ERR);
  if (filling) own_receives.posted.push_front(*filling);
  filling.reset();
  for (const Receive& receive : own_receives.posted) {
    complete(*this, recv_cq, {.wr_id = receive.id, .status = IBV_WC_WR_FLUSH_ERR}, 0);
  }
  own_receives.posted.clear();
  if (srq) raise_event(*home, {{.qp = this}, IBV_EVENT_QP_LAST_WQE_REACHED}, this);
}

}  // namespace sim
