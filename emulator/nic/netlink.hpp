// The kernel's announcements over netlink. A listener gets a datagram socket in their stead, which
// is bound in the run's folder for its protocol.
#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <climits>
#include <cstdio>

#include "nic/unique_fd.hpp"

namespace hns_emu {

class Listeners {
 public:
  Listeners(const char* run_folder, int protocol) {
    std::snprintf(path_, sizeof path_, "%s/netlink/%d", run_folder, protocol);
    folder_ = UniqueFd(open(path_, O_PATH | O_CLOEXEC));
  }

  const char* path() const { return path_; }

  /// Through the descriptor, since the run's folder may have too long a name for an address.
  sockaddr_un address(const char* name) const {
    sockaddr_un result{.sun_family = AF_UNIX};
    std::snprintf(result.sun_path, sizeof result.sun_path, "/proc/self/fd/%d/%.64s", folder_.get(),
                  name);
    return result;
  }

 private:
  char path_[PATH_MAX];
  UniqueFd folder_;
};

}  // namespace hns_emu
