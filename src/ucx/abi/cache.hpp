#pragma once

#include <memory>

#include "transport/pins.hpp"
#include "ucx/abi/abi.hpp"

struct ucs_rcache;

namespace rebound::ucx::abi {

// Shares pins among registrations, through ucs_rcache, which drops them when memory is unmapped.
// Before 1.16, UCP has paths that register a buffer anew for each message.
class Cache {
 public:
  Cache(transport::Pins& pins, const CacheSettings& settings);

  // Null, with the reason in `failure`, if the range can never be pinned. An outage is no failure.
  transport::Pin* acquire(void* address, size_t length, transport::Pinning& failure);
  void release(transport::Pin& pin);

 private:
  transport::Pins& pins_;
  // Null from 1.16 on, and where UCX cannot see unmapping. Each registration then has its own pin.
  std::unique_ptr<ucs_rcache, void (*)(ucs_rcache*)> cache_;
};

}  // namespace rebound::ucx::abi
