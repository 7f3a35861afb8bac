#include "nic/counts.hpp"

#include "nic/fabric.hpp"
#include "nic/request.hpp"

namespace hns_emu {
namespace {

// Sizes of headers and trailers.
constexpr uint32_t kEthernet = 14 + 4;
constexpr uint32_t kIpv4 = 20;
constexpr uint32_t kIpv6 = 40;  // and the GRH of RoCE v1
constexpr uint32_t kUdp = 8;
constexpr uint32_t kTransport = 12 + 4;  // the BTH and the ICRC
constexpr uint32_t kDeth = 8;
constexpr uint32_t kReth = 16;
constexpr uint32_t kImmediate = 4;
constexpr uint32_t kAtomicEth = 28;
constexpr uint32_t kAeth = 4;

uint64_t packet_overhead(Network network) {
  return kEthernet + (network == Network::kIpv4 ? kIpv4 : kIpv6) +
         (network == Network::kRoceV1 ? 0 : kUdp) + kTransport;
}

/// Both directions: the request's packets, and its ACK or response.
uint64_t size_on_wire(const Request& request) {
  const uint64_t packet = packet_overhead(request.source.network());
  const uint64_t data = request.packets * packet + ((request.length + 3) & ~3U);
  if (request.is_atomic()) return packet + kAtomicEth + data + kAeth;
  // The first and the last packet of a response acknowledge.
  if (request.fetches()) return packet + kReth + data + (request.packets == 1 ? kAeth : 2 * kAeth);
  const bool has_immediate =
      request.opcode == Opcode::kSendWithImmediate || request.opcode == Opcode::kWriteWithImmediate;
  return data + (request.is_send() ? 0 : kReth) + (has_immediate ? kImmediate : 0) +
         (request.is_datagram ? kDeth : packet + kAeth);
}

}  // namespace

void SendCounts::note_acknowledged(const Request& request) {
  payload_bytes += request.length;
  wire_bytes += size_on_wire(request);
}

Counts count_traffic() {
  Counts sum{};
  const auto add_receives = [&](const ReceiveQueue& queue) {
    sum.receive_requests += queue.counts.requests;
    sum.receive_doorbells += queue.counts.doorbells;
  };
  for (const Qp& qp : fabric().qps.slots()) {
    sum.send_requests += qp.counts.requests.get();
    sum.send_doorbells += qp.counts.doorbells.get();
    sum.payload_bytes += qp.counts.payload_bytes.get();
    sum.wire_bytes += qp.counts.wire_bytes.get();
    add_receives(qp.queue);
  }
  for (const Srq& srq : fabric().srqs.slots()) add_receives(srq.queue);
  for (const Cq& cq : fabric().cqs.slots()) sum.completions += cq.completions.get();
  for (const Device& device : std::span(fabric().devices, fabric().device_count)) {
    sum.most_qps = std::max<uint64_t>(sum.most_qps, device.most_qps);
    sum.refused_qps += device.refused_qps;
  }
  return sum;
}

}  // namespace hns_emu
