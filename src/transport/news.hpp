#pragma once

#include "transport/handles.hpp"

namespace rebound::transport {

// What the kernel announces to every process that cares to listen. It is only a hint to look again:
// it may be about something else, come early, or in some containers not come at all.
class News {
 public:
  enum class Topic : uint8_t {
    kDevices,  // An RDMA device has been added.
    kPorts,    // A network interface has changed. Up to Linux 6.12, hns has no port events.
  };

  explicit News(Topic topic);

  int fd() const { return fd_.get(); }
  // Empties fd(). Whether any of that was on the topic.
  bool take();

 private:
  Topic topic_;
  Fd fd_;
};

}  // namespace rebound::transport
