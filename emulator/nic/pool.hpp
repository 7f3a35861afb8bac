// Containers for shared memory. They start as zero pages and touch only what is in use.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <new>
#include <span>

#include "nic/sync.hpp"

namespace hns_emu {

inline constexpr uint32_t kNone = UINT32_MAX;

/// Hands out the lowest free numbers below N. The caller locks.
template <uint32_t N>
class Numbers {
 public:
  /// Takes `count` numbers in a row and returns the first, or kNone.
  uint32_t take(uint32_t count = 1) {
    while (lowest_free_ < N && used_[lowest_free_]) ++lowest_free_;
    uint32_t run = 0;
    for (uint32_t number = lowest_free_; number < N; ++number) {
      run = used_[number] ? 0 : run + 1;
      if (run < count) continue;
      const uint32_t first = number + 1 - count;
      std::fill_n(used_ + first, count, true);
      end_ = std::max(end_, number + 1);
      return first;
    }
    return kNone;
  }

  void give_back(uint32_t first, uint32_t count = 1) {
    std::fill_n(used_ + first, count, false);
    lowest_free_ = std::min(lowest_free_, first);
  }

  /// One past the highest number ever taken.
  uint32_t end() const { return end_; }

 private:
  uint32_t lowest_free_;
  uint32_t end_;
  bool used_[N];
};

/// Slots for up to N objects. A slot is constructed once and then reused, so its mutexes stay valid
/// for anyone who still holds its index. The caller locks around `take` and `give_back`.
template <class T, uint32_t N>
class Pool {
 public:
  T* take() {
    const uint32_t slot = numbers_.take();
    if (slot == kNone) return nullptr;
    if (slot == constructed_) {
      new (&slots_[slot]) T;
      ++constructed_;
    }
    return &slots_[slot];
  }

  void give_back(const T& object) { numbers_.give_back(slot_of(object)); }
  uint32_t slot_of(const T& object) const { return static_cast<uint32_t>(&object - slots_); }
  T& operator[](uint32_t slot) { return slots_[slot]; }

  /// Every slot that has ever been used, free ones too.
  std::span<T> slots() { return {slots_, constructed_.load()}; }

 private:
  Numbers<N> numbers_;
  std::atomic<uint32_t> constructed_;
  T slots_[N];
};

/// Maps the numbers that a device gives out (QP numbers, key indexes) to pool slots.
/// Only `find` may be called without a lock.
template <uint32_t N, uint32_t kFirst>
class Directory {
 public:
  /// Gives kNone if `most` numbers are taken.
  uint32_t add(uint32_t slot, uint32_t most = N) {
    const uint32_t index = numbers_.take();
    if (index == kNone) return kNone;
    if (index >= most) {
      numbers_.give_back(index);
      return kNone;
    }
    entries_[index] = slot + 1;
    return index + kFirst;
  }

  uint32_t find(uint32_t number) const {
    return number - kFirst < kSize ? entries_[number - kFirst] - 1 : kNone;
  }

  /// Makes `find` fail, but keeps the number taken.
  void hide(uint32_t number) { entries_[number - kFirst] = 0; }

  void remove(uint32_t number) {
    hide(number);
    numbers_.give_back(number - kFirst);
  }

  void clear() {
    for (uint32_t index = 0; index < numbers_.end(); ++index) remove(index + kFirst);
  }

 private:
  static constexpr uint32_t kSize = N - kFirst;

  Numbers<kSize> numbers_;
  std::atomic<uint32_t> entries_[kSize];
};

/// Slots that want attention from a supervisor thread. Any process adds; one thread takes.
class Worklist {
 public:
  static constexpr uint32_t kCapacity = 1 << 16;

  void add(uint32_t slot) {
    words_[slot / 64] |= uint64_t{1} << (slot % 64);
    ring();
  }

  void ring() { rings_.ring(); }

  /// Visits and removes every slot. Returns the ticket for `wait`.
  template <class Visit>
  uint32_t take_all(Visit visit) {
    const uint32_t ticket = rings_.get();
    for (uint32_t word = 0; word < kCapacity / 64; ++word) {
      if (words_[word] == 0) continue;
      for (uint64_t bits = words_[word].exchange(0); bits != 0; bits &= bits - 1) {
        visit(word * 64 + std::countr_zero(bits));
      }
    }
    return ticket;
  }

  void wait(uint32_t ticket, Time deadline) const { rings_.wait(ticket, deadline); }

 private:
  Signal rings_;
  std::atomic<uint64_t> words_[kCapacity / 64];
};

}  // namespace hns_emu
