#include "transport/mappings.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include <charconv>
#include <cstring>

#include "transport/handles.hpp"

namespace rebound::transport {

Areas::Areas() : fd_(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)), unread_(text_.data(), 0) {}

Areas::~Areas() {
  if (fd_ >= 0) close(fd_);
}

// A line is "begin-end rights offset device inode path".
std::optional<Area> Areas::next() {
  while (unread_.find('\n') == std::string_view::npos) {
    std::memmove(text_.data(), unread_.data(), unread_.size());
    const ssize_t got = read(fd_, text_.data() + unread_.size(), text_.size() - unread_.size());
    if (got <= 0) return std::nullopt;
    unread_ = {text_.data(), unread_.size() + got};
  }
  const std::string_view line = unread_.substr(0, unread_.find('\n'));
  unread_.remove_prefix(line.size() + 1);
  Area area{};
  const char* dash = std::from_chars(line.begin(), line.end(), area.begin, 16).ptr;
  std::from_chars(dash + 1, line.end(), area.end, 16);
  area.path = line.substr(std::min(line.find('/'), line.size()));
  return area;
}

bool has_hole(void* address, size_t length) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) % page_size();
  return msync(static_cast<std::byte*>(address) - offset, offset + length, MS_ASYNC) != 0;
}

// This has the kernel add zero, atomically, to a word of each page: it changes nothing, needs no
// descriptor, and fails where a store would fault.
bool is_writable(void* address, size_t length) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  const size_t step = page_size();
  uint32_t nobody = 0;
  for (size_t offset = 0; offset < begin % step + length; offset += step) {
    if (syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, nullptr,
                begin - begin % step + offset, FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 1)) < 0) {
      return false;
    }
  }
  return true;
}

}  // namespace rebound::transport
