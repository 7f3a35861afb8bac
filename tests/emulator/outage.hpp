// Watching resets from a program.
//
// Resets come again and again, and a test may be descheduled for any part of one. So a test tries
// until it has seen what it is after, and asserts only what it can prove to have been in a stage.
#pragma once

#include <sys/mman.h>

#include <array>
#include <cstdint>

#include "emulator/probe.hpp"
#include "node.hpp"

namespace emulator_test {

inline constexpr uint32_t kForEver = 24 * 60 * 60 * 1000;

/// A fault that stays in its first stage for as long as this exists.
class Fault {
 public:
  explicit Fault(const char* kind, const char* device = "hns_0") {
    hns_emu::strike(kind, device, kForEver);
  }
  Fault(const Fault&) = delete;
  Fault& operator=(const Fault&) = delete;
  ~Fault() {
    hns_emu::hurry();
    hns_emu::await_calm();
  }
};

/// Runs through a whole fault at once.
inline void pass_through(const char* kind, const char* device = "hns_0") {
  const Fault fault(kind, device);
}

/// A field of the last line in the log that FAULT_LOG names.
std::string logged_word(const std::string& field);
uint64_t logged(const std::string& field);

/// Runs `attempt` until it returns true. A set-up that a reset interrupts is tried again.
bool in_some_reset(const std::function<bool()>& attempt);

/// The errno of mapping a page of the uverbs node; by default at an offset that is never a key.
int mmap_error(int fd, uint64_t page = uint64_t{1} << 32, int protection = PROT_READ);

bool is_healthy(const Node& node);
/// Whether ibv_query_device gives EIO.
bool is_gone(const Node& node);
/// The port's state, or IBV_PORT_NOP if the query fails.
ibv_port_state port_state(ibv_context* context);

/// Throws unless the port is up, so that the nodes made before this call were fully set up. Then
/// sends something, since faults wait for traffic.
void start_traffic(Pair& pair);

/// These fail the test if the stage never comes.
void await_reset(const Node& node);
void await_port_down(const Node& node);
void await_removal(const Node& node);
void await_return(const std::string& device);

/// A second context on the node, opened by hand to see the driver's whole response.
class RawContext {
 public:
  RawContext();
  RawContext(const RawContext&) = delete;
  RawContext& operator=(const RawContext&) = delete;
  ~RawContext();

  /// Sends GET_CONTEXT, and returns its errno.
  int get_context();
  uint64_t driver_word(size_t offset) const { return response_.at(1 + offset / 8); }
  int fd() const { return fd_; }

  void map_reset_page();
  uint64_t reset_page() const;

 private:
  int fd_;
  std::array<uint64_t, 17> response_{};
  void* page_ = nullptr;
};

}  // namespace emulator_test
