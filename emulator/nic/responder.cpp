#include "nic/responder.hpp"

#include <netinet/ip.h>

#include <cstring>
#include <numeric>

#include "nic/events.hpp"
#include "nic/fabric.hpp"
#include "nic/receive_queue.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

constexpr Reply kSilence{Reply::Kind::kSilence};

/// The 40 bytes before a datagram: a GRH, which an IPv6 header resembles.
using RouteHeader = ibv_grh;

/// An IPv4 header fills only the second half.
RouteHeader ipv4_header(const Request& request) {
  constexpr size_t kIpv4At = 12;
  std::array<iphdr, 2> halves{};
  iphdr& ip = halves[1];
  ip.version = IPVERSION;
  ip.ihl = sizeof ip / 4;
  ip.ttl = IPDEFTTL;
  ip.protocol = IPPROTO_UDP;
  std::memcpy(&ip.saddr, &request.source.gid[kIpv4At], sizeof ip.saddr);
  std::memcpy(&ip.daddr, &request.destination.gid[kIpv4At], sizeof ip.daddr);
  const auto words = std::bit_cast<std::array<uint16_t, sizeof ip / 2>>(ip);
  const uint32_t sum = std::accumulate(words.begin(), words.end(), 0U);
  ip.check = static_cast<uint16_t>(0xffff - sum % 0xffff);
  return std::bit_cast<RouteHeader>(halves);
}

RouteHeader route_header(const Request& request) {
  constexpr uint8_t kInfiniBandTransport = 0x1b;
  const Network network = request.source.network();
  if (network == Network::kIpv4) return ipv4_header(request);
  return {.version_tclass_flow = htobe32(6U << 28),
          .next_hdr = network == Network::kIpv6 ? uint8_t{IPPROTO_UDP} : kInfiniBandTransport,
          .hop_limit = IPDEFTTL,
          .sgid = std::bit_cast<ibv_gid>(request.source.gid),
          .dgid = std::bit_cast<ibv_gid>(request.destination.gid)};
}

uint8_t receive_opcode(Opcode opcode) {
  if (opcode == Opcode::kWriteWithImmediate) return 0;
  return opcode == Opcode::kSend ? 1 : 2;
}

uint32_t remote_right(const Request& request) {
  if (request.is_atomic()) return IBV_ACCESS_REMOTE_ATOMIC;
  return request.opcode == Opcode::kRead ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

Qp* find_qp(const Endpoint& endpoint) {
  const Device* device = find_device(endpoint.gid);
  const uint32_t slot = device != nullptr ? device->qp_numbers.find(endpoint.qp_number) : kNone;
  return slot != kNone ? &fabric().qps[slot] : nullptr;
}

/// One request at the QP that it is addressed to.
class Responder {
 public:
  Responder(Qp& qp, const Request& request, Delivery delivery)
      : access_(qp, qp.receiver),
        qp_(qp),
        request_(request),
        delivery_(delivery),
        target_(qp.owner.pid) {}

  /// Whether the packets get past the checks that drop without an answer.
  bool hears(uint32_t psn) const {
    // The slot may have changed hands between the look-up and the lock.
    if (qp_.connection == 0 || find_qp(request_.destination) != &qp_) return false;
    const Stage stage = stage_of(qp_);
    if (stage < Stage::kUp || stage > delivery_.until) return false;
    if (qp_.state != IBV_QPS_RTR && qp_.state != IBV_QPS_RTS) return false;
    if (qp_.is_datagram != request_.is_datagram) return false;
    if (!request_.source.speaks_with(request_.destination)) return false;
    if (qp_.is_datagram) return request_.queue_key == qp_.attributes.qkey;
    return request_.source.speaks_with(own_end(qp_)) &&
           request_.path_mtu == qp_.attributes.path_mtu &&
           (is_duplicate() || psn == qp_.expected_psn);
  }

  /// A packet does not name the QP that sent it: answers go to whichever this one is connected to.
  bool answers_sender() const { return qp_.is_datagram || peer_of(qp_) == request_.source; }

  bool resolve_remote() {
    const uint32_t right = remote_right(request_);
    return (qp_.attributes.qp_access_flags & right) != 0 &&
           access_.resolve({&request_.remote, 1}, qp_.domain, right, request_.origin.pid, target_);
  }

  Reply execute(const Buffer& local) {
    const Reply ack{.kind = Reply::Kind::kAck, .responder = qp_.connection};
    if (!qp_.is_datagram) watch_connection(request_, qp_, answers_sender());
    // Of a duplicate, only a READ is executed again.
    if (is_duplicate() && !request_.fetches()) return ack;
    if (!request_.is_send()) {
      if (request_.is_atomic() && request_.remote.address % sizeof(uint64_t) != 0) {
        return refuse(Status::kRemoteInvalidRequest, IBV_EVENT_QP_REQ_ERR);
      }
      if (!resolve_remote()) return refuse(Status::kRemoteAccess, IBV_EVENT_QP_ACCESS_ERR);
    }
    if (request_.needs_receive() && qp_.srq != kNone && fabric().srqs[qp_.srq].failed) {
      qp_.state = IBV_QPS_ERR;
      raise_async_event(qp_, IBV_EVENT_QP_FATAL);
      return {Reply::Kind::kNak, Status::kRemoteOperation};
    }
    if (request_.needs_receive() && !take_receive(qp_)) {
      return {.kind = Reply::Kind::kNotReady, .rnr_timer = qp_.attributes.min_rnr_timer};
    }
    if (request_.is_send()) {
      if (!access_.resolve({qp_.receive.sges, qp_.receive.sge_count}, receive_domain(qp_),
                           IBV_ACCESS_LOCAL_WRITE, qp_.owner.pid, target_)) {
        return refuse_receive(Status::kLocalProtection, Status::kRemoteOperation);
      }
      if (target_.size() < received_length()) {
        return refuse_receive(Status::kLocalLength, Status::kRemoteInvalidRequest);
      }
    }
    if (!move_data(Buffer(local, 0, delivery_.cut))) return kSilence;
    if (delivery_.cut != kNone) return {Reply::Kind::kCut};
    if (!is_duplicate()) finish();
    return ack;
  }

 private:
  bool is_duplicate() const { return request_.executed_by == qp_.connection; }

  uint32_t received_length() const {
    return request_.length + (qp_.is_datagram ? sizeof(RouteHeader) : 0);
  }

  bool move_data(const Buffer& local) {
    if (request_.is_atomic()) {
      // It is a single packet, so a cut loses all of it.
      if (delivery_.cut != kNone) return true;
      return (is_duplicate() || execute_atomic()) &&
             answer(Buffer(&qp_.last_fetched, sizeof qp_.last_fetched), local);
    }
    if (request_.fetches()) {
      watch_memory(target_, local.size(), "read");
      return answer(target_, local);
    }
    watch_memory(target_, std::min(received_length(), delivery_.cut), "wrote");
    if (!qp_.is_datagram) return copy(local, target_);
    const RouteHeader header = route_header(request_);
    return copy(Buffer(&header, sizeof header), target_) &&
           copy(local, Buffer(target_, sizeof header, request_.length));
  }

  bool answer(const Buffer& data, const Buffer& local) const {
    if (!delivery_.answered || !answers_sender()) return true;
    watch_memory(local, data.size(), "wrote");
    return copy(data, local);
  }

  bool execute_atomic() {
    watch_memory(target_, target_.size(), "wrote");
    const std::lock_guard lock(device_of(qp_).atomics);
    uint64_t& old = qp_.last_fetched;
    if (!copy(target_, Buffer(&old, sizeof old))) return false;
    const bool adds = request_.opcode == Opcode::kFetchAndAdd;
    const uint64_t value = request_.swap_or_add + (adds ? old : 0);
    return (!adds && old != request_.compare) || copy(Buffer(&value, sizeof value), target_);
  }

  void finish() {
    qp_.expected_psn = psn_after(qp_.expected_psn, request_);
    if (!request_.needs_receive()) return;
    if (!delivery_.report) {
      qp_.receive.taken = false;
      return;
    }
    complete_receive(qp_, {.opcode = receive_opcode(request_.opcode),
                           .solicited = request_.solicited,
                           .length = received_length(),
                           .immediate = request_.immediate,
                           .source_qp = request_.source.qp_number,
                           .network = request_.source.network()});
  }

  /// An error with no CQE to carry it: the driver raises an event and has the queues flushed.
  Reply refuse(Status error, ibv_event_type event) {
    qp_.state = IBV_QPS_ERR;
    qp_.wants_flush = true;
    raise_async_event(qp_, event);
    fabric().waiting_qps.add(slot_of(qp_));
    return {Reply::Kind::kNak, error};
  }

  Reply refuse_receive(Status own_error, Status requester_error) {
    qp_.state = IBV_QPS_ERR;
    complete_receive(qp_, {.status = own_error});
    return {Reply::Kind::kNak, requester_error};
  }

  Access access_;
  Qp& qp_;
  const Request& request_;
  Delivery delivery_;
  Buffer target_;
};

}  // namespace

Reply respond(const Request& request, uint32_t psn, const Buffer& local, Delivery delivery) {
  Qp* qp = find_qp(request.destination);
  if (qp == nullptr) return kSilence;
  Responder responder(*qp, request, delivery);
  if (!responder.hears(psn)) return kSilence;
  const Reply reply = responder.execute(local);
  return responder.answers_sender() ? reply : kSilence;
}

bool would_acknowledge(const Request& request, uint32_t psn, uint32_t held_receives) {
  Qp* qp = find_qp(request.destination);
  if (qp == nullptr) return false;
  Responder responder(*qp, request, {.until = Stage::kFailing});
  return responder.hears(psn) && responder.answers_sender() &&
         (request.is_send() || responder.resolve_remote()) &&
         (!request.needs_receive() || receives_available(*qp) > held_receives);
}

}  // namespace hns_emu
