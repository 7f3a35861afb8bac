#pragma once

#include <cstdint>

// What operations cost, in seconds, for UCP to choose its protocols by. The NIC's parts are those
// that UCX assumes for rc_verbs; Rebound's own follow its instruction counts beside that transport.
namespace rebound::ucx {

inline constexpr double kOverhead = 100e-9;  // For one frame or transfer, on one side.
inline constexpr double kLatency = 800e-9;

struct Costs {
  double before_post = kOverhead;
  double after_post = 40e-9;  // The doorbell.
  double at_target = kOverhead;
  double extra_latency = 0;
};

enum class Travel : uint8_t { kShortFrame, kLongFrame, kWrite, kRead };

constexpr Costs costs_of(Travel travel) {
  constexpr double kFetch = 350e-9;  // The NIC reads what is not inline.
  constexpr double kCompletion = 20e-9;
  Costs costs;
  if (travel != Travel::kShortFrame) costs.extra_latency += kFetch;
  if (travel == Travel::kRead || travel == Travel::kWrite) costs.after_post += kCompletion;
  if (travel == Travel::kWrite) {  // A tail frame follows it, and an ack comes back.
    costs.before_post += kOverhead;
    costs.after_post += kOverhead;
    costs.at_target += kOverhead;
    costs.extra_latency += kFetch + kLatency;
  }
  return costs;
}

}  // namespace rebound::ucx
