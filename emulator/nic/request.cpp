#include "nic/request.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "nic/fabric.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

static_assert(std::endian::native == std::endian::little, "rings are read as host integers");

/// A 64-byte slot of the send queue.
class Wqe {
 public:
  struct Field {
    unsigned first_bit;
    unsigned bits;
  };

  uint32_t operator[](Field field) const {
    const uint32_t word = at<uint32_t>(field.first_bit / 32 * 4) >> field.first_bit % 32;
    return word & (UINT32_MAX >> (32 - field.bits));
  }

  template <class T>
  T at(size_t offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof value);
    return value;
  }

 private:
  std::byte bytes_[64];
};

// Both kinds of WQE.
constexpr Wqe::Field kOpcode{0, 5};
constexpr Wqe::Field kSignalled{8, 1};
constexpr Wqe::Field kFence{9, 2};  // Releases of the provider differ in which bit they set.
constexpr Wqe::Field kSolicited{11, 1};
constexpr Wqe::Field kInline{12, 1};
constexpr Wqe::Field kLength{32, 32};
constexpr Wqe::Field kImmediate{64, 32};
constexpr Wqe::Field kSgeCount{120, 8};
constexpr Wqe::Field kExtensionStart{128, 24};
constexpr Wqe::Field kInlineInExtension{159, 1};
// RC: the second half holds two SGEs, inline data, or one SGE and an atomic's operands.
constexpr Wqe::Field kRemoteKey{160, 32};
constexpr size_t kRemoteAddressAt = 24;
constexpr size_t kPayloadAt = 32;
constexpr size_t kSwapOrAddAt = 48;
constexpr size_t kCompareAt = 56;
using Payload = std::array<Sge, 2>;
// UD: up to 8 inline bytes lie in fields that it then has no use for.
constexpr Wqe::Field kQueueKey{192, 32};
constexpr Wqe::Field kDestinationQp{224, 24};
constexpr Wqe::Field kSourceGidIndex{368, 8};
constexpr size_t kDestinationGidAt = 48;
constexpr Wqe::Field kShortLength{32, 16};
constexpr size_t kShortDataAt[] = {6, 7, 15, 16, 17, 18, 20, 21};

/// Reads from the extension ring, wrapping at its end.
Status read_extension(const Qp& qp, const Wqe& wqe, void* data, size_t size) {
  const size_t capacity = qp.send_ring.extension_sges * sizeof(Sge);
  if (size == 0) return Status::kSuccess;
  if (size > capacity) return Status::kLocalOperation;
  const size_t start = wqe[kExtensionStart] * sizeof(Sge) % capacity;
  const size_t first = std::min(size, capacity - start);
  const bool read =
      read_ring(qp, qp.send_ring.extension + start, data, first) &&
      (first == size ||
       read_ring(qp, qp.send_ring.extension, static_cast<std::byte*>(data) + first, size - first));
  return read ? Status::kSuccess : Status::kLocalOperation;
}

Status decode_data(const Qp& qp, const Wqe& wqe, Request& request) {
  if (request.length > (qp.is_datagram ? kMtu : kMaxMessage)) return Status::kLocalLength;
  const auto payload = wqe.at<Payload>(kPayloadAt);
  if (!request.is_inline) {
    request.sge_count = wqe[kSgeCount];
    if (request.sge_count > kMaxSges) return Status::kLocalOperation;
    const size_t in_slot = qp.is_datagram ? 0 : std::min<size_t>(request.sge_count, 2);
    std::copy_n(payload.begin(), in_slot, request.sges);
    return read_extension(qp, wqe, request.sges + in_slot,
                          (request.sge_count - in_slot) * sizeof(Sge));
  }
  if (request.length > model().chip.max_inline) return Status::kLocalLength;
  if (wqe[kInlineInExtension] != 0) return read_extension(qp, wqe, request.data, request.length);
  if (qp.is_datagram) {
    std::ranges::transform(kShortDataAt, request.data,
                           [&](size_t offset) { return wqe.at<std::byte>(offset); });
  } else {
    std::memcpy(request.data, payload.data(), sizeof payload);
  }
  return Status::kSuccess;
}

Endpoint end_at(const Qp& qp, uint32_t gid_index) {
  return {device_of(qp).gid_at(gid_index), version_at(gid_index), qp.number};
}

void decode_datagram(const Qp& qp, const Wqe& wqe, Request& request) {
  if (request.is_inline) request.length = wqe[kShortLength];
  request.source = end_at(qp, wqe[kSourceGidIndex]);
  request.destination = {wqe.at<Gid>(kDestinationGidAt), request.source.version,
                         wqe[kDestinationQp]};
  request.queue_key = wqe[kQueueKey];
  request.packets = 1;
}

void decode_connected(const Qp& qp, const Wqe& wqe, Request& request) {
  request.source = own_end(qp);
  request.destination = peer_of(qp);
  request.path_mtu = qp.attributes.path_mtu;
  request.remote = {request.length, wqe[kRemoteKey], wqe.at<uint64_t>(kRemoteAddressAt)};
  request.swap_or_add = wqe.at<uint64_t>(kSwapOrAddAt);
  request.compare = wqe.at<uint64_t>(kCompareAt);
  const uint32_t mtu = 128U << qp.attributes.path_mtu;
  request.packets = std::max(1U, (request.length + mtu - 1) / mtu);
}

bool is_supported(const Request& request) {
  if (request.is_atomic()) return request.length == sizeof(uint64_t);
  return request.needs_receive() || request.opcode == Opcode::kWrite ||
         request.opcode == Opcode::kRead;
}

}  // namespace

Endpoint own_end(const Qp& qp) {
  return end_at(qp, qp.attributes.dest.sgid_index);
}

Endpoint peer_of(const Qp& qp) {
  const ib_uverbs_qp_dest& route = qp.attributes.dest;
  return {std::to_array(route.dgid), version_at(route.sgid_index), qp.attributes.dest_qp_num};
}

bool fetch_request(const Qp& qp, uint16_t position, Request& request) {
  Wqe wqe;
  const uint64_t address = qp.send_ring.address + position % qp.send_ring.depth * sizeof wqe;
  if (!read_ring(qp, address, &wqe, sizeof wqe)) return false;

  request.origin = {qp.owner.pid, qp.owner.epoch, qp.peer_epoch};
  request.opcode = static_cast<Opcode>(wqe[kOpcode]);
  request.signalled = wqe[kSignalled] != 0 || qp.signals_all;
  request.solicited = wqe[kSolicited] != 0;
  request.fenced = wqe[kFence] != 0;
  const bool landed = static_cast<uint16_t>(position - qp.send_next) < qp.unanswered.landed;
  request.executed_by = landed ? qp.unanswered.responder : 0;
  request.is_inline = wqe[kInline] != 0 && !request.fetches();
  request.is_datagram = qp.is_datagram;
  request.length = wqe[kLength];
  request.immediate = wqe[kImmediate];
  if (qp.is_datagram) {
    decode_datagram(qp, wqe, request);
  } else {
    decode_connected(qp, wqe, request);
  }
  request.defect = is_supported(request) ? decode_data(qp, wqe, request) : Status::kLocalOperation;
  return true;
}

Status resolve_local(Access& sender, const Request& request, Buffer& local) {
  if (request.defect != Status::kSuccess) return request.defect;
  if (request.is_inline) {
    local.assign(request.data, request.length);
    return Status::kSuccess;
  }
  const bool allowed =
      sender.resolve({request.sges, request.sge_count}, sender.qp().domain,
                     request.fetches() ? IBV_ACCESS_LOCAL_WRITE : 0, request.origin.pid, local);
  if (allowed && !request.fetches()) watch_memory(local, request.length, "read");
  return allowed ? Status::kSuccess : Status::kLocalProtection;
}

}  // namespace hns_emu
