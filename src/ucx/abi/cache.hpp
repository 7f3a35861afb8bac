#pragma once

#include <memory>

#include "transport/pins.hpp"
#include "ucx/abi/abi.hpp"

struct ucs_rcache;

namespace rebound::ucx::abi {

// Shares pins among registrations, through ucs_rcache, which drops them when memory is unmapped.
// UCP 1.13 registers a buffer anew for each rendezvous, and has no cache on that path.
class Cache {
 public:
  Cache(transport::Pins& pins, const CacheSettings& settings);

  // Null, with the reason in `failure`, if the range can never be pinned. An outage is no failure.
  transport::Pin* acquire(void* address, size_t length, transport::Pinning& failure);
  void release(transport::Pin& pin);

 private:
  transport::Pins& pins_;
  // Null where UCX cannot see unmapping. Each registration then has a pin of its own.
  std::unique_ptr<ucs_rcache, void (*)(ucs_rcache*)> cache_;
};

}  // namespace rebound::ucx::abi
