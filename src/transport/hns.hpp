#pragma once

#include <cstdint>

#include "transport/handles.hpp"

// All that Rebound knows of Huawei's hns: two early signs of a reset, and one limit.
namespace rebound::transport::hns {

bool matches(const ibv_device_attr& attributes);

// More would leave the WQE's slot, which rdma-core 44 writes out of bounds.
inline constexpr uint32_t kMaxInline = 32;

// Whether the driver says that a reset has begun. A system call: keep it off the fast path.
bool probe(ibv_context& context);

// The word that some kernels change when a reset begins. Where there is none, it never changes.
class ResetPage {
 public:
  ResetPage() = default;
  // Throws if a reset is already under way.
  explicit ResetPage(ibv_context& context);

  bool changed() const { return __atomic_load_n(word_, __ATOMIC_ACQUIRE) != healthy_; }

 private:
  static constexpr uint64_t kSteady = 0;

  Fd file_;
  Fd events_;
  Mapping page_;
  const uint64_t* word_ = &kSteady;
  uint64_t healthy_ = kSteady;
};

}  // namespace rebound::transport::hns
