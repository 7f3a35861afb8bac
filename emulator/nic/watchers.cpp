#include "nic/watchers.hpp"

#include <fcntl.h>

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "nic/fabric.hpp"
#include "nic/unique_fd.hpp"

namespace hns_emu {
namespace {

using Range = Forbidden::Range;

std::array<char, 32> name_of(pid_t pid) {
  char path[32];
  std::snprintf(path, sizeof path, "/proc/%d/comm", pid);
  const UniqueFd file(open(path, O_RDONLY | O_CLOEXEC));
  std::array<char, 32> name{"ended"};
  const ssize_t size = pread(file.get(), name.data(), name.size(), 0);
  if (size > 0) name[size - 1] = '\0';
  return name;
}

/// The first forbidden address in `range`, or 0. An access that meets a change goes unchecked if
/// that takes long.
uint64_t first_forbidden(const Forbidden& table, Range range) {
  constexpr int kTries = 1000;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const uint32_t version = table.version.load(std::memory_order_acquire);
    const Range* end = table.ranges + table.count.load(std::memory_order_relaxed);
    const Range* next = std::ranges::upper_bound(table.ranges, end, range.begin, {}, &Range::end);
    const uint64_t first = next != end ? std::max(next->begin, range.begin) : range.end;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (version % 2 == 0 && table.version == version) return first < range.end ? first : 0;
  }
  return 0;
}

/// The epoch in which the key last named that address, or kNone.
uint32_t last_epoch_of(uint32_t device, const Sge& sge) {
  const Evidence& evidence = fabric().evidence;
  const std::lock_guard lock(fabric().tables);
  const uint64_t known = std::min<uint64_t>(evidence.registered, Evidence::kRegistrations);
  for (uint64_t age = 1; age <= known; ++age) {
    const auto& old =
        evidence.registrations[(evidence.registered - age) % Evidence::kRegistrations];
    if (old.device == device && old.key == sge.key && sge.address - old.iova < old.length) {
      return old.epoch;
    }
  }
  return kNone;
}

}  // namespace

void offend(Offence offence, pid_t pid, const char* format, ...) {
  Evidence& evidence = fabric().evidence;
  const auto kind = static_cast<uint32_t>(offence);
  if ((evidence.tolerated >> kind & 1) != 0) return;
  const uint64_t number = evidence.offences++;
  if (number >= Evidence::kMessages) return;

  const std::span message(evidence.messages[number]);
  const auto time = std::chrono::round<std::chrono::milliseconds>(now() - fabric().origin);
  const int used = std::snprintf(message.data(), message.size(),
                                 "offence '%s' at %" PRId64 " ms: process %d (%s) ",
                                 kOffenceNames[kind], time.count(), pid, name_of(pid).data());
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message.data() + used, message.size() - used, format, arguments);
  va_end(arguments);
}

bool change_forbidden(Forbidden& table, Range range, bool forbidden) {
  // Those that the range overlaps or touches make way for at most two.
  Range* const end = table.ranges + table.count;
  Range* const first = std::ranges::lower_bound(table.ranges, end, range.begin, {}, &Range::end);
  Range* const last = std::ranges::upper_bound(first, end, range.end, {}, &Range::begin);
  Range whole = range;
  if (first != last)
    whole = {std::min(first->begin, range.begin), std::max(last[-1].end, range.end)};
  Range parts[2];
  size_t count = 0;
  if (forbidden) {
    parts[count++] = whole;
  } else {
    if (whole.begin < range.begin) parts[count++] = {whole.begin, range.begin};
    if (whole.end > range.end) parts[count++] = {range.end, whole.end};
  }
  const size_t total = table.count - (last - first) + count;
  if (total > Forbidden::kCapacity) return false;

  ++table.version;
  std::memmove(first + count, last, (end - last) * sizeof(Range));
  std::copy_n(parts, count, first);
  table.count.store(total, std::memory_order_relaxed);
  ++table.version;
  return true;
}

void drop_forbidden(pid_t pid) {
  auto& tables = fabric().evidence.forbidden;
  const std::lock_guard lock(fabric().tables);
  for (Forbidden& table : tables.slots()) {
    if (table.pid != pid) continue;
    table.pid = 0;
    table.version = table.count = 0;
    tables.give_back(table);
  }
}

void watch_memory(const Buffer& memory, size_t size, const char* verb) {
  for (const Forbidden& table : fabric().evidence.forbidden.slots()) {
    if (table.pid != memory.pid()) continue;
    const Buffer touched(memory, 0, size);
    for (const iovec& range : touched.ranges()) {
      const auto begin = reinterpret_cast<uint64_t>(range.iov_base);
      if (const uint64_t address = first_forbidden(table, {begin, begin + range.iov_len})) {
        return offend(Offence::kMemory, memory.pid(),
                      "had been given back the memory at %#" PRIx64
                      ", which a NIC then %s (%zu bytes from %#" PRIx64 ")",
                      address, verb, range.iov_len, begin);
      }
    }
  }
}

void remember_key(const Region& region, uint64_t length) {
  Evidence& evidence = fabric().evidence;
  evidence.registrations[evidence.registered++ % Evidence::kRegistrations] = {
      region.owner.device, region.owner.epoch, region.key_index << kKeyShift, region.iova, length};
}

void watch_refused_key(const Qp& qp, const Sge& sge, pid_t poster) {
  const uint32_t epoch = last_epoch_of(qp.owner.device, sge);
  if (epoch >= qp.owner.epoch) return;
  offend(Offence::kStale, poster,
         "posted key %#x for address %#" PRIx64 ", which is from epoch %u of hns_%u, in epoch %u",
         sge.key, sge.address, epoch, qp.owner.device, qp.owner.epoch);
}

void watch_connection(const Request& request, const Qp& responder, bool is_connected_back) {
  const Request::Origin& origin = request.origin;
  const char* flaw = nullptr;
  if (origin.peer_epoch < responder.owner.epoch) {
    flaw = "has got that number in a later epoch than the sender was connected in";
  } else if (is_connected_back && responder.peer_epoch < origin.epoch) {
    flaw = "was connected to the sender's number in an earlier epoch";
  } else if (!is_connected_back && responder.owner.epoch > 0) {
    flaw = "has a reused number, and is connected to another QP";
  }
  if (flaw == nullptr) return;
  offend(Offence::kStale, origin.pid,
         "had a request of QP %u accepted by QP %u of hns_%u, which %s", request.source.qp_number,
         responder.number, responder.owner.device, flaw);
}

}  // namespace hns_emu
