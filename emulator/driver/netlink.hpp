#pragma once

#include <sys/socket.h>

#include <optional>

namespace hns_emu {

/// If this bind() would join the uevents or the link group, has the socket hear the run's instead,
/// and returns the call's result.
std::optional<int> join_announcements(int fd, const sockaddr* address, socklen_t size);

}  // namespace hns_emu
