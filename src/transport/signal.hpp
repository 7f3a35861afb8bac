#pragma once

#include <sys/eventfd.h>

#include "transport/handles.hpp"

namespace rebound::transport {

// A descriptor that is readable from raise() until clear().
class Signal {
 public:
  int fd() const { return fd_.get(); }
  void raise() const { eventfd_write(fd(), 1); }
  void clear() const {
    eventfd_t count = 0;
    eventfd_read(fd(), &count);
  }

 private:
  Fd fd_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"};
};

}  // namespace rebound::transport
