#include "protocol/log.hpp"

namespace rebound::protocol {

// A WRITE is placed by the NIC, so it could pass a frame that waits for the CPU, and replay would
// let it spoil a READ that is repeated.
Log::Write Log::plan_write(const Range& put, uint8_t tail) const {
  const Range range{put.begin, put.end - tail};
  // A stream of puts seldom meets its own tails, and is spared the search.
  if (last_ranged_ <= acked_ && !tails_.overlaps(range)) return {range, tail, fenced_frame_};
  const uint64_t after_frame = last_store_over(range, false);
  return {range, tail, after_frame};
}

void Log::add_write(Entry& write, const Write& plan, Entry* shared) {
  const Range& range = plan.range;
  if (last_store_ <= acked_) tails_ = {};
  tails_.cover({range.end, range.end + plan.tail});
  add(write, Entry::Type::kWrite, frames_ + (shared == nullptr), range);
  if (shared) {
    List<Entry>::remove(write);
    List<Entry>::insert_before(*shared, write);
    if (cursor_ == shared) cursor_ = &write;
  }
  write.tail = plan.tail;
  write.after_frame = plan.after_frame;
  write.after_read = fenced_read_;
  reading_.for_each([&](const Entry& read) {
    if (read.range.overlaps(range)) write.after_read = std::max(write.after_read, read.number);
  });
}

// A failed write takes its tail frame with it, so that frame must have begun with a tail.
bool Log::may_share(const Entry& frame, const Write& plan) const {
  const Entry* before = entries_.before(frame);
  return before && before->type == Entry::Type::kWrite && before->number == frame.number &&
         plan.after_frame < frame.number;
}

// A READ also waits for the writes that it overlaps, so that what it saw is never written again.
void Log::add_read(Entry& read, const Range& range) {
  const uint64_t after_frame = last_store_over(range, true);
  add(read, Entry::Type::kRead, ++reads_, range);
  read.operations = 1;
  read.after_frame = after_frame;
  read.after_read = fenced_read_;
  reading_.push_back(read);
}

uint64_t Log::last_store_over(const Range& range, bool writes_too) const {
  if (last_store_ <= std::max(acked_, fenced_frame_)) return fenced_frame_;
  for (const Entry* entry = entries_.back(); entry; entry = entries_.before(*entry)) {
    if (entry->type == Entry::Type::kRead) continue;
    Range stored = entry->range;
    if (entry->type == Entry::Type::kWrite) {
      stored = {writes_too ? stored.begin : stored.end, stored.end + entry->tail};
    }
    if (stored.overlaps(range)) return std::max(entry->number, fenced_frame_);
  }
  return fenced_frame_;
}

Entry* Log::overtake() {
  Entry* entry = cursor_;
  while (entry && entry->type == Entry::Type::kRead) entry = entries_.after(*entry);
  if (!entry || entry->type != Entry::Type::kFrame ||
      reading_.front()->number <= entry->after_read) {
    return nullptr;
  }
  List<Entry>::remove(*entry);
  List<Entry>::insert_before(*cursor_, *entry);
  return cursor_ = entry;
}

uint64_t Log::rewind() {
  cursor_ = entries_.front();
  posted_before_ = std::max(posted_before_, posted_);
  posted_ = asked_ = acked_;
  uint64_t repeated = 0;
  entries_.for_each([&](const Entry& entry) {
    if (entry.in_doubt && !entry.cancelled) repeated += entry.operations;
  });
  return repeated;
}

}  // namespace rebound::protocol
