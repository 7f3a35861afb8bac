// The driver's side of probe.hpp.
#include "driver/probe.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "driver/replace.hpp"
#include "driver/run.hpp"

namespace hns_emu {
namespace {

const char* order_fault(const char* kind, const char* device, uint32_t down_ms) {
  static constexpr char kEnded[] = "the run of hns-emu has ended";
  if (!join_run()) return kEnded;
  Orders& orders = fabric().orders;
  const std::lock_guard lock(orders.caller);
  // A caller that was killed may have left its order.
  if (!wait_while(orders.pending, 1)) return kEnded;
  std::snprintf(orders.kind, sizeof orders.kind, "%s", kind);
  std::snprintf(orders.device, sizeof orders.device, "%s", device);
  orders.down_ms = down_ms;
  orders.pending.set(1);
  orders.bell.ring();
  if (!wait_while(orders.pending, 1)) return kEnded;

  thread_local char refusal[sizeof orders.refusal];
  std::ranges::copy(orders.refusal, refusal);
  return refusal[0] != '\0' ? refusal : nullptr;
}

void hurry_fault() {
  if (join_run()) fabric().orders.hurry();
}

void await_fault() {
  if (join_run()) wait_while(fabric().orders.under_way, 1);
}

void set_forbidden(const void*, size_t, bool) {}

template <class T>
uint64_t count_own(auto matches) {
  return std::ranges::count_if(pool_of<T>().slots(), [&](const T& object) {
    return object.life == Life::kLive && object.owner.pid == own_pid() && matches(object);
  });
}

Usage count_usage() {
  if (!join_run()) return {};
  const auto any = [](const Object&) { return true; };
  const std::lock_guard lock(fabric().tables);
  return {count_own<File>([](const File& file) { return file.has_context; }),
          count_own<EventFile>([](const EventFile& file) { return file.is_channel; }),
          count_own<Domain>(any),
          count_own<Region>(any),
          count_own<AddressHandle>(any),
          count_own<Cq>(any),
          count_own<Srq>(any),
          count_own<Qp>(any)};
}

}  // namespace

extern const Probe kProbe EXPORT_AS(hns_emu_probe);
const Probe kProbe{order_fault, hurry_fault, await_fault, set_forbidden, count_usage};

}  // namespace hns_emu
