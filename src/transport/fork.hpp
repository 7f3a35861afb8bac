#pragma once

namespace rebound::transport {

// Keeps Rebound's descriptors, and the device's mappings, from forked children. A copy that lived
// on would hold the device open, and make a dead process look merely stopped.
// While one of these exists, fork() waits, so that opening and hiding are one step. They can nest.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();

  void hide(int fd) const;
  // Before it is closed.
  void forget(int fd) const;
};

}  // namespace rebound::transport
