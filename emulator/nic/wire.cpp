#include "nic/wire.hpp"

#include <utility>

#include "nic/fabric.hpp"
#include "nic/responder.hpp"

namespace hns_emu {
namespace {

constexpr uint32_t kMostBeforeCut = 3;
constexpr uint32_t kEverything = UINT32_MAX;

/// The QP's number if it is on the faulty device, and else kNone.
uint32_t faulty_number(const Device* device, uint32_t qp_number) {
  return device == &fabric().devices[fabric().wire.device] ? qp_number : kNone;
}

uint32_t faulty_number(const Endpoint& far) {
  return faulty_number(find_device(far.gid), far.qp_number);
}

bool passes(uint32_t from, uint32_t to) {
  const Wire& wire = fabric().wire;
  if (from == kNone && to == kNone) return true;
  switch (wire.mode) {
    case Wire::Mode::kSevered:
      return false;
    case Wire::Mode::kOneWay:
      // Between two QPs of the faulty device, the lower number counts as the inner end.
      return (from < to) != wire.outward;
    case Wire::Mode::kOneQp:
      return wire.victim == kNone || (from != wire.victim && to != wire.victim);
    default:
      return true;
  }
}

void volunteer(uint32_t own, uint32_t far) {
  Wire& wire = fabric().wire;
  uint32_t nobody = kNone;
  wire.victim.compare_exchange_strong(nobody,
                                      far == kNone || (own != kNone && wire.outward) ? own : far);
}

void count_caught(uint32_t requests) {
  if (requests > 0 && fabric().wire.caught.fetch_add(requests) == 0) fabric().orders.stir.ring();
}

/// Sends the first request that the responder lacks. Returns whether more may follow.
bool land_next(Access& sender) {
  Qp& qp = sender.qp();
  Qp::Unanswered& sent = qp.unanswered;
  const auto position = static_cast<uint16_t>(qp.send_next + sent.landed);
  if (sent.landed == 0) {
    sent.psn = qp.send_psn;
    sent.has_read = sent.has_atomic = false;
  }
  Request request;
  Buffer local(qp.owner.pid);
  if (sent.tries == 0 || sent.has_atomic || position == qp.send_head ||
      !fetch_request(qp, position, request) || (request.fenced && sent.has_read) ||
      resolve_local(sender, request, local) != Status::kSuccess) {
    return false;
  }

  Delivery delivery{.answered = false};
  if (--sent.tries == 0) {
    delivery.cut = scramble(sent.fault + qp.connection + 1) % std::max(request.length, 1U);
    // What is cut of a fetch is its answer.
    delivery.answered = true;
  }
  const Reply reply = respond(request, sent.psn, local, delivery);
  if (reply.kind == Reply::Kind::kCut && delivery.cut > 0) ++fabric().wire.cut;
  if (reply.kind != Reply::Kind::kAck) return false;
  ++fabric().wire.acks_lost;
  ++sent.landed;
  sent.responder = reply.responder;
  sent.psn = psn_after(sent.psn, request);
  sent.has_read = sent.has_read || request.fetches();
  sent.has_atomic = request.is_atomic();
  return true;
}

}  // namespace

bool drops(const Qp& qp, const Request& datagram) {
  if (fabric().wire.mode == Wire::Mode::kIntact ||
      passes(faulty_number(&device_of(qp), qp.number), faulty_number(datagram.destination))) {
    return false;
  }
  count_caught(1);
  return true;
}

bool send_unanswered(Access& sender) {
  Qp& qp = sender.qp();
  if (qp.is_datagram || stage_of(qp) != Stage::kUp) return false;
  const uint32_t own = faulty_number(&device_of(qp), qp.number);
  const uint32_t far = faulty_number(peer_of(qp));
  volunteer(own, far);
  const bool there = passes(own, far);
  const bool back = passes(far, own);
  if (there && back) return false;

  Qp::Unanswered& sent = qp.unanswered;
  if (const uint64_t fault = fabric().wire.seed; sent.fault != fault) {
    sent.fault = fault;
    sent.counted = qp.send_next;
    // A wire that fails both ways may have carried some requests, and not their answers.
    const uint32_t whole = back ? 0 : scramble(fault + qp.connection) % (kMostBeforeCut + 1);
    sent.tries = there ? kEverything : whole + 1;
  }
  const uint16_t head = qp.send_head;
  while (land_next(sender)) {
  }
  count_caught(static_cast<uint16_t>(head - std::exchange(sent.counted, head)));
  return true;
}

}  // namespace hns_emu
