// The devices' IP addresses, which live on loopback.
#pragma once

#include <sys/socket.h>

namespace hns_emu {

/// Calls bind or connect, with a device's IPv6 address replaced by one that loopback has.
int on_loopback(int (*call)(int, const sockaddr*, socklen_t), int fd, const sockaddr* address,
                socklen_t size);

/// Under --cut-ip, makes a socket that is about to connect hear nothing, if the port of either end
/// passes no packets.
void silence_if_cut_off(int fd, const sockaddr* far, socklen_t size);

}  // namespace hns_emu
