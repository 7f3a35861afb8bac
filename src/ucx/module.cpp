// What happens when the library is loaded, and when the process exits.
#include <cstdio>

#include "recovery/background.hpp"
#include "ucx/abi/abi.hpp"
#include "ucx/boundary.hpp"

namespace {

const char* refusal = "the module could not start";

// With layouts that do not match, even UCX's logger is not safe to call.
[[gnu::constructor]] void load() {
  using namespace rebound::ucx;
  static const std::optional<std::string> mismatch = abi::mismatch();
  refusal = mismatch ? mismatch->c_str() : nullptr;
  if (refusal) {
    std::fprintf(stderr, "rebound: cannot start on %s: %s\n", host_name().c_str(), refusal);
  } else {
    abi::register_transport();
  }
}

// Later than any atexit handler, in which a program may still finish MPI.
[[gnu::destructor]] void unload() {
  rebound::ucx::guarded(rebound::recovery::Background::linger_at_exit);
}

}  // namespace

// Null if the transport is registered. Otherwise it has been printed, and the launcher fails the
// job.
extern "C" [[gnu::visibility("default")]] const char* rebound_refusal() {
  return refusal;
}
