#include "protocol/log.hpp"

namespace rebound::protocol {

// A WRITE is placed by the NIC, so it could pass a frame that waits for the CPU, and replay would
// let it spoil a READ that is repeated.
void Log::add_write(Entry& write, const Range& range) {
  const uint64_t after_frame = last_store_over(range, false);
  add(write, Entry::Type::kWrite, frames_ + 1, range);
  write.after_frame = after_frame;
  write.after_read = fenced_read_;
  reading_.for_each([&](const Entry& read) {
    if (read.range.overlaps(range)) write.after_read = std::max(write.after_read, read.number);
  });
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
    const bool stores =
        entry->type == Entry::Type::kFrame || (writes_too && entry->type == Entry::Type::kWrite);
    if (stores && entry->range.overlaps(range)) return std::max(entry->number, fenced_frame_);
  }
  return fenced_frame_;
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
