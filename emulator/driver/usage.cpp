#include "driver/usage.hpp"

#include <linux/capability.h>
#include <sys/mman.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "nic/unique_fd.hpp"

namespace hns_emu {
namespace {

template <class T>
uint64_t count(const Scope& scope, bool T::*only = nullptr) {
  return std::ranges::count_if(pool_of<T>().slots(), [&](const T& object) {
    return scope.holds(object) && (only == nullptr || object.*only);
  });
}

/// Stage D unpins all that a file holds. Needs the table lock.
uint64_t pinned_pages(const Scope& scope = {}) {
  uint64_t pages = 0;
  for (const File& file : fabric().files.slots()) {
    if (scope.holds(file) && stage_of(file) != Stage::kGone) pages += file.pinned_pages;
  }
  return pages;
}

/// Adds the pins to the file's, or with -1 takes them away. Needs the table lock.
void account(File& file, const Pins& pins, int sign) {
  file.pinned_pages += sign * static_cast<int64_t>(pins.pages);
  for (const uint64_t record : pins.records) {
    if (record == 0) continue;
    const uint64_t page = record / getpagesize();
    auto* entry = std::ranges::find(file.record_pages, page, &File::RecordPage::page);
    if (entry == std::end(file.record_pages)) {
      entry = std::ranges::min_element(file.record_pages, {}, &File::RecordPage::users);
    }
    const bool was_used = entry->users > 0;
    *entry = {page, entry->users + sign};
    if (was_used != (entry->users > 0)) file.pinned_pages += sign;
  }
}

/// An RDMA host has no limit, but an ordinary user cannot lift the one that a run starts with. So
/// a process counts as having CAP_IPC_LOCK until it lowers that limit or drops the capability.
bool is_exempt(const LockingRights& own) {
  const LockingRights& first = fabric().first_rights;
  return own.limit >= first.limit && (own.is_capable || !first.is_capable);
}

}  // namespace

bool Scope::holds(const Object& object) const {
  const Owner& owner = object.owner;
  return object.life == Life::kLive && owner.pid == own_pid() &&
         (file == 0 || owner.file == file) && (device == kAllDevices || owner.device == device);
}

Usage count_objects(const Scope& scope) {
  const std::lock_guard lock(fabric().tables);
  return {count(scope, &File::has_context),
          count(scope, &EventFile::is_channel),
          count<Domain>(scope),
          count<Region>(scope),
          count<AddressHandle>(scope),
          count<Cq>(scope),
          count<Srq>(scope),
          count<Qp>(scope)};
}

uint64_t pinned_bytes(const Scope& scope) {
  const std::lock_guard lock(fabric().tables);
  return pinned_pages(scope) * getpagesize();
}

uint64_t pages_in(uint64_t address, uint64_t size) {
  return (address + size - 1) / getpagesize() - address / getpagesize() + 1;
}

Charge::Charge(File& file, const Pins& pins) : file_(file), pins_(pins) {
  const LockingRights rights = LockingRights::own();
  const std::lock_guard lock(fabric().tables);
  account(file, pins, 1);
  if (is_exempt(rights) || pinned_pages() <= rights.limit / getpagesize()) return;
  error_ = rights.limit == 0 ? EPERM : ENOMEM;
  account(file, std::exchange(pins_, {}), -1);
}

Charge::~Charge() {
  refund(file_, pins_);
}

void refund(File& file, const Pins& pins) {
  if (pins.pages == 0) return;
  const std::lock_guard lock(fabric().tables);
  account(file, pins, -1);
}

int amend_status(int fd) {
  if (fd < 0 || detail::mapped_fabric == nullptr) return fd;
  const UniqueFd original(fd);
  UniqueFd amended(memfd_create("status", MFD_CLOEXEC));
  char text[16384];
  const ssize_t size = pread(fd, text, sizeof text - 1, 0);
  if (!amended || size < 0) return -1;
  text[size] = '\0';

  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line(rest.data(), std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    if (line.starts_with("VmPin:")) {
      dprintf(amended.get(), "VmPin:\t%8" PRIu64 " kB\n", pinned_bytes() / 1024);
    } else if (constexpr std::string_view kName = "CapEff:"; line.starts_with(kName)) {
      constexpr uint64_t kBit = uint64_t{1} << CAP_IPC_LOCK;
      const uint64_t others = std::strtoull(line.data() + kName.size(), nullptr, 16) & ~kBit;
      dprintf(amended.get(), "CapEff:\t%016" PRIx64 "\n",
              others | (is_exempt(LockingRights::own()) ? kBit : 0));
    } else {
      dprintf(amended.get(), "%.*s", static_cast<int>(line.size()), line.data());
    }
  }
  lseek(amended.get(), 0, SEEK_SET);
  return amended.release();
}

}  // namespace hns_emu
