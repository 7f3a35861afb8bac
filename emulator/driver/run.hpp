// Finding the run of hns-emu that this process belongs to.
#pragma once

#include <cstdint>

#include "nic/fabric.hpp"
#include "nic/unique_fd.hpp"

namespace hns_emu {

/// The run's folder, or null outside a run.
const char* run_folder();

/// Maps the fabric, unless that is done. Sets errno on failure.
bool join_run();

/// Sleeps while `signal` holds `value`. Gives up, and returns false, if the supervisor has ended.
bool wait_while(const Signal& signal, uint32_t value);

UniqueFd open_fabric();
UniqueFd open_reset_page(uint32_t device);

/// Connects a socket that the program will see as a descriptor of the driver.
UniqueFd connect_to_supervisor();
/// Returns once the supervisor watches this process, and has seen every descriptor close so far.
void sync_with_supervisor();
void greet(const UniqueFd& socket, const Greeting& greeting);

/// A path, moved into the run's folder if it belongs to RDMA devices.
class Redirected {
 public:
  explicit Redirected(const char* path);
  Redirected(const Redirected&) = delete;
  Redirected& operator=(const Redirected&) = delete;

  const char* get() const { return path_; }

  /// The number of the node that this is, or kNone.
  uint32_t node() const { return node_; }

 private:
  const char* path_;
  uint32_t node_ = kNone;
  char moved_[512];
};

}  // namespace hns_emu
