#pragma once

#include <poll.h>
#include <sys/socket.h>

#include "child.hpp"
#include "require.hpp"

namespace cases {

// One end of a connection between a process and its child.
class Line {
 public:
  static std::array<int, 2> ends() {
    std::array<int, 2> fds{};
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()) == 0, "a socket pair is made");
    return fds;
  }

  explicit Line(int fd) : fd_(fd) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line() { close(fd_); }

  template <class Value>
  void say(const Value& value) const {
    require(write(fd_, &value, sizeof value) == sizeof value, "the other process listens");
  }
  template <class Value>
  Value hear() const {
    Value value{};
    require(read(fd_, &value, sizeof value) == sizeof value, "the other process answers");
    return value;
  }
  // Waits until there is something to hear, or the other process has ended. False after 3 s.
  bool ready() const {
    pollfd event{fd_, POLLIN, 0};
    return poll(&event, 1, 3'000) == 1;
  }

 private:
  const int fd_;
};

// A child and a line to it. Make it before any Node: ThreadSanitizer allows no threads in the child
// of a process that has some.
class Process : public Line, public uct_test::Child {
 public:
  using Body = std::function<void(const Line& parent)>;

  explicit Process(const Body& body) : Process(body, ends()) {}

 private:
  Process(const Body& body, std::array<int, 2> fds)
      : Line(fds[0]), Child([&] { body(Line(fds[1])); }) {
    close(fds[1]);
  }
};

}  // namespace cases
