#include "transport/mappings.hpp"

#include <fcntl.h>

#include <charconv>
#include <cstring>

#include "transport/handles.hpp"

namespace rebound::transport {

Areas::Areas() : fd_(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)), unread_(text_.data(), 0) {}

Areas::~Areas() {
  if (readable()) close(fd_);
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
  const char* space = std::from_chars(dash + 1, line.end(), area.end, 16).ptr;
  area.writable = std::string_view(space, line.end()).starts_with(" rw");
  area.path = line.substr(std::min(line.find('/'), line.size()));
  return area;
}

bool has_hole(void* address, size_t length) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) % page_size();
  return msync(static_cast<std::byte*>(address) - offset, offset + length, MS_ASYNC) != 0;
}

bool is_writable(void* address, size_t length) {
  Areas areas;
  if (!areas.readable()) return !has_hole(address, length);  // Descriptors have run out.
  const auto begin = reinterpret_cast<uintptr_t>(address);
  for (uintptr_t reached = begin; reached - begin < length;) {
    const std::optional<Area> area = areas.next();
    if (!area || area->begin > reached) return false;
    if (area->writable) reached = std::max(reached, area->end);
  }
  return true;
}

}  // namespace rebound::transport
