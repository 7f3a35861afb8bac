// Faults that leave the device open. Each begins by losing packets, so that it catches work.
#include <algorithm>

#include "nic/events.hpp"
#include "nic/fabric.hpp"
#include "nic/requester.hpp"
#include "supervisor/kinds.hpp"

namespace hns_emu {
namespace {

/// Keeps the wire faulty for as long as it exists.
class Loss {
 public:
  /// Returns once work has been caught, or after the fault's window.
  Loss(Fault& fault, Wire::Mode mode) : fault_(fault) {
    wire_.device = fault.target;
    wire_.seed = fault.random.bits();
    wire_.outward = fault.random.one_in(2);
    wire_.victim = kNone;
    wire_.caught = wire_.acks_lost = wire_.cut = wire_.retries_exceeded = 0;
    wire_.mode = mode;
    fault.announce();
    const Time linger = draw_linger(fault.random);
    const Time give_up = now() + fault.window;
    if (wait_until(give_up, [&] { return wire_.caught > 0; })) sleep_until(now() + linger);
    fault.start = now();
  }
  Loss(const Loss&) = delete;
  Loss& operator=(const Loss&) = delete;
  ~Loss() { wire_.mode = Wire::Mode::kIntact; }

  /// Lasts for the fault's length. If `is_long`, that stands for more than any QP's retry time.
  void last(bool is_long) const {
    sleep_until(fault_.start + fault_.share(50, 90));
    if (is_long) use_up_retries();
    sleep_until(fault_.start + fault_.length);
  }

  void report() const {
    fault_.damage.in_flight += wire_.caught;
    fault_.note("acks_lost", wire_.acks_lost);
    fault_.note("cut", wire_.cut);
    fault_.note("retries_exceeded", wire_.retries_exceeded);
  }

 private:
  void use_up_retries() const {
    for (Qp& qp : fabric().qps.slots()) {
      if (qp.state != IBV_QPS_RTS || qp.send_head == qp.send_next) continue;
      Access sender(qp, qp.sender);
      if (qp.unanswered.fault != wire_.seed || qp.attributes.timeout == 0) continue;
      qp.retries = {.timeouts = UINT8_MAX};
      transmit(sender);
    }
  }

  Fault& fault_;
  Wire& wire_ = fabric().wire;
};

void set_port(Fault& fault, bool up) {
  fault.device().has_no_carrier = !up;
  fault.devices[fault.target].announce_carrier(up);
  if (!model().flavor.has_port_events) return;
  raise_device_event(fault.target, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

bool is_candidate(const Qp& qp, const Fault& fault) {
  return qp.life == Life::kLive && qp.owner.device == fault.target && stage_of(qp) == Stage::kUp &&
         (qp.state == IBV_QPS_RTR || qp.state == IBV_QPS_RTS);
}

/// Calls `strike` on the first QP with work, or on any if none has some. Holds both of its sides.
void strike_a_qp(Fault& fault, const std::function<const char*(Qp&)>& strike) {
  fault.window = std::max(fault.window, fault.length);
  const Loss loss(fault, Wire::Mode::kOneQp);
  std::vector<uint32_t> slots;
  for (const Qp& qp : fabric().qps.slots()) {
    const uint32_t victim = fabric().wire.victim;
    if (is_candidate(qp, fault) && (victim == kNone || qp.number == victim)) {
      slots.push_back(slot_of(qp));
    }
  }
  const char* failed = "nothing";
  if (!slots.empty()) {
    Qp& qp = fabric().qps[slots[fault.random.below(slots.size())]];
    const Access sender(qp, qp.sender);
    const Access receiver(qp, qp.receiver);
    if (is_candidate(qp, fault)) {
      failed = strike(qp);
      fault.note("qp", qp.number);
      fault.note("pid", qp.owner.pid);
    }
  }
  fault.note("failed", failed);
  loss.report();
}

const char* fail_qp(Qp& qp) {
  qp.state = IBV_QPS_ERR;
  raise_async_event(qp, IBV_EVENT_QP_FATAL);
  return "qp";
}

}  // namespace

void inject_port_flap(Fault& fault) {
  {
    const Loss loss(fault, Wire::Mode::kSevered);
    set_port(fault, false);
    loss.last(fault.is_second);
    loss.report();
  }
  set_port(fault, true);
}

void inject_blackhole(Fault& fault) {
  const Loss loss(fault, Wire::Mode::kOneWay);
  loss.last(fault.is_second);
  fault.note("direction", fabric().wire.outward ? "out" : "in");
  loss.report();
}

void inject_gid_change(Fault& fault) {
  DeviceFiles& files = fault.devices[fault.target];
  const GidLayout layout = fault.device().gids;
  {
    const Loss loss(fault, Wire::Mode::kSevered);
    files.set_gids(layout.removed());
    // The QPs that wait will never be heard again, so there is no point in their waiting longer.
    loss.last(true);
    loss.report();
  }
  files.set_gids(layout.moved());
}

void inject_qp_fatal(Fault& fault) {
  strike_a_qp(fault, fail_qp);
}

void inject_cq_error(Fault& fault) {
  strike_a_qp(fault, [&](Qp& qp) {
    const uint32_t choice = fault.random.below(qp.srq != kNone ? 3 : 2);
    if (choice == 2) {
      Srq& srq = fabric().srqs[qp.srq];
      srq.failed = true;
      raise_async_event(srq, IBV_EVENT_SRQ_ERR);
      return "srq";
    }
    break_cq(fabric().cqs[choice == 0 ? qp.send_cq : qp.receive_cq]);
    return choice == 0 ? "send_cq" : "receive_cq";
  });
}

}  // namespace hns_emu
