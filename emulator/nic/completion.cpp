#include "nic/completion.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "nic/dma.hpp"
#include "nic/events.hpp"
#include "nic/fabric.hpp"

namespace hns_emu {
namespace {

/// The 32-bit words of a CQE.
enum Word { kHeader = 0, kImmediate = 1, kLocalQp = 3, kLength = 4, kSource = 7 };
constexpr uint32_t kReceiveBit = 1U << 6;
constexpr uint32_t kOwnerBit = 1U << 7;

/// A datagram has a route header. RoCE carries no service level, and UCX reads that field to learn
/// the header's kind.
uint32_t datagram_bits(Network network) {
  return 1U << 30 | static_cast<uint32_t>(network) << 24;
}

uint32_t* entry(const Cq& cq, uint32_t position) {
  return reinterpret_cast<uint32_t*>(&fabric().blocks[cq.first_block]) +
         position % cq.depth * (model().chip.cqe_size / sizeof(uint32_t));
}

/// Notes the owner's consumer index, of which only the bits in `mask` are known.
void note_consumed(Cq& cq, uint32_t index, uint32_t mask) {
  cq.consumed = cq.produced - std::min(cq.produced - cq.consumed, (cq.produced - index) & mask);
}

void read_record(Cq& cq) {
  uint32_t index = 0;
  if (read_ring(cq, cq.record, &index, sizeof index)) note_consumed(cq, index, 0xffffff);
}

void fail(Cq& cq) {
  cq.failed = true;
  raise_async_event(cq, IBV_EVENT_CQ_ERR);
}

bool has_room(Cq& cq) {
  if (cq.failed) return false;
  if (cq.produced - cq.consumed == cq.depth) read_record(cq);
  if (cq.produced - cq.consumed < cq.depth) return true;
  fail(cq);
  return false;
}

void notify(Cq& cq) {
  cq.arming = Arming::kOff;
  raise_completion_event(cq);
}

void expect_cleaning(Cq& cq, uint32_t qp_number) {
  const std::lock_guard lock(cq.lock);
  read_record(cq);
  for (uint32_t position = cq.consumed; position != cq.produced; ++position) {
    if (entry(cq, position)[kLocalQp] == qp_number) ++cq.consumed;
  }
}

}  // namespace

void complete(const Qp& qp, const Completion& completion) {
  if (stage_of(qp) >= Stage::kResetting) return;
  Cq& cq = fabric().cqs[completion.is_receive ? qp.receive_cq : qp.send_cq];
  const std::lock_guard lock(cq.lock);
  if (!has_room(cq)) return;

  uint32_t* words = entry(cq, cq.produced);
  words[kImmediate] = completion.immediate;
  words[kLocalQp] = qp.number;
  words[kLength] = completion.length;
  words[kSource] = completion.source_qp | (qp.is_datagram ? datagram_bits(completion.network) : 0);
  const uint32_t header = completion.opcode | (completion.is_receive ? kReceiveBit : 0) |
                          ((cq.produced & cq.depth) == 0 ? kOwnerBit : 0) |
                          static_cast<uint32_t>(completion.status) << 8 |
                          static_cast<uint32_t>(completion.index) << 16;
  std::atomic_ref(words[kHeader]).store(header, std::memory_order_release);
  ++cq.produced;
  cq.completions += 1;

  const bool urgent = completion.solicited || completion.status != Status::kSuccess;
  if (cq.arming >= (urgent ? Arming::kSolicited : Arming::kAny)) notify(cq);
}

void arm(Cq& cq, Arming arming, uint32_t consumed) {
  const std::lock_guard lock(cq.lock);
  note_consumed(cq, consumed, 2 * cq.depth - 1);
  cq.arming = std::max(cq.arming, arming);
  if (arming == Arming::kAny && cq.consumed != cq.produced) notify(cq);
}

void break_cq(Cq& cq) {
  const std::lock_guard lock(cq.lock);
  fail(cq);
}

bool is_drained(Cq& cq) {
  const std::lock_guard lock(cq.lock);
  read_record(cq);
  return cq.consumed == cq.produced;
}

void expect_cleaning(const Qp& qp) {
  expect_cleaning(fabric().cqs[qp.send_cq], qp.number);
  if (qp.receive_cq == qp.send_cq) return;
  expect_cleaning(fabric().cqs[qp.receive_cq], qp.number);
}

}  // namespace hns_emu
