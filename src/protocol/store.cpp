#include "protocol/store.hpp"

#include <atomic>

namespace rebound::protocol {
namespace {

template <class Word>
uint64_t apply(Atomic::Op op, uint64_t address, Bytes operands) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(address));
  const auto value = load<Word>(operands.data());
  switch (op) {
    case Atomic::Op::kAdd:
      return word.fetch_add(value);
    case Atomic::Op::kAnd:
      return word.fetch_and(value);
    case Atomic::Op::kOr:
      return word.fetch_or(value);
    case Atomic::Op::kXor:
      return word.fetch_xor(value);
    case Atomic::Op::kSwap:
      return word.exchange(value);
    case Atomic::Op::kCompareSwap:
      break;
  }
  auto expected = load<Word>(operands.data() + 8);
  word.compare_exchange_strong(expected, value);
  return expected;
}

// Programs poll on the end of a put and then reuse it. memcpy may write bytes twice and in any
// order, so the last word is stored apart: once, whole and last.
template <class Word>
bool put_ending_in(uint64_t address, Bytes data) {
  if (data.size() < sizeof(Word) || (address + data.size()) % sizeof(Word) != 0) return false;
  const size_t rest = data.size() - sizeof(Word);
  if (rest != 0) {
    std::atomic_thread_fence(std::memory_order_release);
    std::memcpy(reinterpret_cast<void*>(address), data.data(), rest);
  }
  std::atomic_ref(*reinterpret_cast<Word*>(address + rest))
      .store(load<Word>(data.data() + rest), std::memory_order_release);
  return true;
}

}  // namespace

uint64_t Store::execute() const {
  const uint64_t at = target.address;
  if (is_atomic()) {
    const Atomic atomic = Atomic::of(kind);
    return atomic.wide ? apply<uint64_t>(atomic.op, at, data)
                       : apply<uint32_t>(atomic.op, at, data);
  }
  if (!put_ending_in<uint64_t>(at, data) && !put_ending_in<uint32_t>(at, data) &&
      !put_ending_in<uint16_t>(at, data)) {
    put_ending_in<uint8_t>(at, data);
  }
  return 0;
}

}  // namespace rebound::protocol
