#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "protocol/frame.hpp"
#include "protocol/list.hpp"
#include "protocol/range.hpp"

namespace rebound::protocol {

struct Reading;

// What the log knows of an operation. The layer above derives from it and keeps the payload.
struct Entry : Hook<Entry>, Hook<Reading> {
  enum class Type : uint8_t { kFrame, kWrite, kRead };

  Type type = Type::kFrame;
  Cargo cargo = Cargo::kMessages;
  bool in_doubt = false;    // Some link has carried it.
  bool cancelled = false;   // A frame then travels empty, so that the numbers have no gap.
  uint8_t tail = 0;         // Bytes after a write's range, which its tail frame stores.
  uint32_t operations = 0;  // How many it carries.
  uint64_t sender = 0;
  uint64_t number = 0;  // Frames and reads are counted apart. A write has its tail frame's.
  // It may be posted once every frame, and every read, up to these numbers has left the log.
  uint64_t after_frame = 0;
  uint64_t after_read = 0;
  // The last link that carried a transfer. For a cancelled frame, that of the writes that it ended.
  uint64_t carried_by = 0;
  Range range;
};

// The sending half of a channel: operations that the far host is not yet known to have, in order.
class Log {
 public:
  static constexpr uint64_t kLimit = 512;  // Entries. Replies may pass it: fetches bound them.

  bool empty() const { return entries_.empty(); }
  uint64_t size() const { return size_; }
  bool has_room(Cargo cargo) const {
    return size_ < kLimit && (cargo != Cargo::kMessages || spent_ - released_ < kCredits);
  }
  uint64_t frames() const { return frames_; }
  uint64_t acked() const { return acked_; }
  uint64_t retired() const { return retired_; }
  uint64_t released() const { return released_; }
  const List<Entry>& entries() const { return entries_; }

  void add_frame(Entry& frame, Cargo cargo) {
    frame.cargo = cargo;
    spent_ += cargo == Cargo::kMessages;
    add(frame, Entry::Type::kFrame, ++frames_, Range{});
  }

  // The newest frame takes one more operation, which stores to `range` if its cargo is stores.
  void add_operation(Entry& frame, Cargo cargo, const Range& range = {}) {
    ++frame.operations;
    if (cargo == Cargo::kMessages) {
      frame.after_read = fenced_read_;
    } else if (cargo == Cargo::kStores) {
      frame.after_read = reads_;
      frame.range.cover(range);
      if (range.end != 0) last_ranged_ = frame.number;
      last_store_ = frame.number;
    }
  }

  // A zero-copy put, whose last `tail` bytes go in a frame.
  struct Write {
    Range range;  // Without the tail.
    uint8_t tail;
    uint64_t after_frame;
  };
  Write plan_write(const Range& put, uint8_t tail) const;
  // Whether it may go ahead of the newest entry, a frame that has never been posted.
  bool may_share(const Entry& frame, const Write& plan) const;
  // The tail's frame is `shared`, or else the next entry. The write keeps the tail's range, since
  // one range around many tails would cover far too much.
  void add_write(Entry& write, const Write& plan, Entry* shared = nullptr);
  void add_read(Entry& read, const Range& range);

  // Later operations take effect after earlier ones, whatever is replayed.
  void fence() {
    fenced_frame_ = last_store_;
    fenced_read_ = reads_;
  }

  // The next entry to post, unless it is held for order. Holding asks for the ack that it needs.
  Entry* next() {
    if (!cursor_) return nullptr;
    if (cursor_->after_frame > acked_) {
      want_ack(cursor_->after_frame);
      return nullptr;
    }
    const Entry* oldest = reading_.front();
    return oldest && oldest->number <= cursor_->after_read ? nullptr : cursor_;
  }
  // For when the next entry is a read that has to wait. Puts the first frame that is not ordered
  // behind the reads ahead of them, and returns it.
  Entry* overtake();
  // Whether a frame that is added now would be next.
  bool is_clear() const { return cursor_ == nullptr && reading_.empty(); }
  bool all_posted() const { return cursor_ == nullptr; }

  // Moves past next(). Call it before posting a frame, and then ask().
  void advance(Entry& next) {
    next.in_doubt = true;
    if (next.type == Entry::Type::kFrame) posted_ = next.number;
    cursor_ = entries_.after(next);
  }

  void want_ack(uint64_t frame) { wanted_ = std::max(wanted_, frame); }
  // The program waits for this frame. If it did so for the one before, it will for the next too,
  // which can then ask by itself.
  void await(uint64_t frame) { want_ack(frame + (std::exchange(awaited_, frame) + 1 == frame)); }
  // Whether the peer has yet to be asked for a wanted ack. However often it is wanted, once.
  bool must_ask() const {
    return wanted_ > asked_ && std::min(wanted_, posted_) > std::max(asked_, acked_);
  }
  // What ask() will say once a new frame has been added and posted.
  bool next_frame_asks() const { return wanted_ > std::max(asked_, acked_); }
  bool ask() {
    if (!must_ask()) [[likely]] {
      return false;
    }
    asked_ = posted_;
    return true;
  }

  // Whether these are counts that an honest peer could report.
  bool plausible(uint64_t received, uint64_t released) const {
    return received >= acked_ && received <= std::max(posted_, posted_before_) &&
           released >= released_ && released <= spent_;
  }

  // The far host has `received` frames. Calls retire(entry) for them and the writes before them.
  template <class Retire>
  void acknowledge(uint64_t received, uint64_t released, Retire retire) {
    released_ = released;
    acked_ = received;
    for (Entry* entry = entries_.front(); entry;) {
      Entry* following = entries_.after(*entry);
      if (entry->type != Entry::Type::kRead) {
        if (entry->number > received) break;
        remove(*entry);
        retire(*entry);
      }
      entry = following;
    }
  }

  // For a read that has completed, or a read or write that is given up.
  void remove(Entry& entry) {
    if (cursor_ == &entry) cursor_ = entries_.after(entry);
    List<Entry>::remove(entry);
    if (entry.type == Entry::Type::kRead) List<Entry, Reading>::remove(entry);
    --size_;
    ++retired_;
  }

  // Starts again from the oldest entry, for a new link. Returns how many operations that repeats.
  uint64_t rewind();

 private:
  void add(Entry& entry, Entry::Type type, uint64_t number, const Range& range) {
    entry.type = type;
    entry.in_doubt = entry.cancelled = false;
    entry.operations = 0;
    entry.number = number;
    entry.after_frame = entry.after_read = 0;
    entry.range = range;
    entries_.push_back(entry);
    ++size_;
    if (!cursor_) cursor_ = &entry;
  }
  uint64_t last_store_over(const Range& range, bool writes_too) const;

  List<Entry> entries_;
  List<Entry, Reading> reading_;
  Entry* cursor_ = nullptr;
  uint64_t size_ = 0;
  uint64_t retired_ = 0;

  // Frame numbers.
  uint64_t frames_ = 0;
  uint64_t posted_ = 0;         // On this link.
  uint64_t posted_before_ = 0;  // On any earlier one.
  uint64_t acked_ = 0;
  uint64_t wanted_ = 0;
  uint64_t asked_ = 0;
  uint64_t awaited_ = 0;
  uint64_t last_store_ = 0;
  uint64_t last_ranged_ = 0;  // That stores more than tails.
  uint64_t fenced_frame_ = 0;
  Range tails_;  // Around those that are unacknowledged, and perhaps more.

  uint64_t reads_ = 0;
  uint64_t fenced_read_ = 0;

  // Credits.
  uint64_t spent_ = 0;
  uint64_t released_ = 0;
};

}  // namespace rebound::protocol
