#include "nic/requester.hpp"

#include <algorithm>

#include "nic/fabric.hpp"
#include "nic/receive_queue.hpp"
#include "nic/responder.hpp"
#include "nic/wire.hpp"

namespace hns_emu {
namespace {

using namespace std::chrono_literals;

constexpr uint8_t kRetryForEver = 7;

/// No retry comes sooner, so that a QP with a short timer cannot make the supervisor spin.
constexpr Time kShortestWait = 100us;

/// InfiniBand's RNR timer codes: 1 is 10 us, 0 stands for 32, and every second step doubles.
Time not_ready_wait(uint8_t code) {
  if (code == 1) return 10us;
  const int step = code == 0 ? 32 : code;
  return (step % 2 == 0 ? 10us : 15us) * (1 << step / 2);
}

/// Later requests stay queued: they are flushed only when the provider asks for it.
void fail(Qp& qp, Status status) {
  qp.state = IBV_QPS_ERR;
  qp.retries = {};
  complete(qp, {.status = status, .index = qp.send_next++});
}

void retry_after(Qp& qp, Time wait) {
  qp.retries.due = wait == kNever ? kNever : now() + std::max(wait, kShortestWait);
  fabric().waiting_qps.add(slot_of(qp));
}

void handle(Qp& qp, const Request& request, const Reply& reply) {
  const Qp::Attributes& attributes = qp.attributes;
  switch (reply.kind) {
    case Reply::Kind::kAck:
      return acknowledge(qp, request);
    case Reply::Kind::kNak:
      return fail(qp, reply.error);
    case Reply::Kind::kNotReady:
      qp.retries.timeouts = 0;
      if (attributes.rnr_retry != kRetryForEver && qp.retries.not_ready++ == attributes.rnr_retry) {
        return fail(qp, Status::kNotReadyRetriesExceeded);
      }
      return retry_after(qp, not_ready_wait(reply.rnr_timer));
    case Reply::Kind::kSilence:
    case Reply::Kind::kCut:
      ++qp.retries.timeouts;
      return retry_after(
          qp, attributes.timeout == 0 ? kNever : 4096ns * (int64_t{1} << attributes.timeout));
  }
}

bool has_work(const Qp& qp) {
  return qp.state == IBV_QPS_RTS && qp.send_next != qp.send_head && stage_of(qp) <= Stage::kUp;
}

}  // namespace

void transmit(Access& sender) {
  Qp& qp = sender.qp();
  while (has_work(qp)) {
    const bool unheard = fabric().wire.mode != Wire::Mode::kIntact && send_unanswered(sender);
    if (qp.retries.due != Time{} && now() < qp.retries.due) return;
    if (qp.retries.timeouts > qp.attributes.retry_cnt) {
      ++fabric().wire.retries_exceeded;
      return fail(qp, Status::kRetriesExceeded);
    }

    Request request;
    if (!fetch_request(qp, qp.send_next, request)) return retry_after(qp, kNever);
    Buffer local(qp.owner.pid);
    const Status status = resolve_local(sender, request, local);
    if (status != Status::kSuccess) return fail(qp, status);

    const bool lost =
        unheard || stage_of(qp) < Stage::kUp || (qp.is_datagram && drops(qp, request));
    const Reply reply = lost ? Reply{Reply::Kind::kSilence} : respond(request, qp.send_psn, local);
    handle(qp, request, qp.is_datagram ? Reply{Reply::Kind::kAck} : reply);
  }
}

void acknowledge(Qp& qp, const Request& request) {
  const uint16_t index = qp.send_next++;
  qp.send_psn = psn_after(qp.send_psn, request);
  qp.retries = {};
  qp.counts.note_acknowledged(request);
  if (qp.unanswered.landed > 0) --qp.unanswered.landed;
  if (!request.signalled) return;
  complete(
      qp,
      {.index = index, .opcode = static_cast<uint8_t>(request.opcode), .length = request.length});
}

void flush(Qp& qp) {
  if (stage_of(qp) >= Stage::kDown) return;
  while (qp.send_next != qp.send_head) fail(qp, Status::kFlushed);
  flush_receives(qp);
}

Time attend(Qp& qp) {
  // The holder may be stopped, and other QPs must not wait for it.
  Access sender(qp, qp.sender, std::try_to_lock);
  if (!sender) return now() + kShortestWait;
  if (qp.connection == 0) return kNever;

  if (qp.wants_flush.exchange(false)) {
    const Access receiver(qp, qp.receiver);
    flush(qp);
  }
  transmit(sender);
  return has_work(qp) ? qp.retries.due : kNever;
}

}  // namespace hns_emu
