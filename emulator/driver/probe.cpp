// The driver's side of probe.hpp.
#include "driver/probe.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "driver/replace.hpp"
#include "driver/run.hpp"
#include "driver/usage.hpp"
#include "nic/watchers.hpp"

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

Forbidden* claim_table() {
  if (!join_run()) return nullptr;
  sync_with_supervisor();
  const std::lock_guard lock(fabric().tables);
  Forbidden* table = fabric().evidence.forbidden.take();
  if (table != nullptr) table->pid = own_pid();
  return table;
}

void set_forbidden(const void* address, size_t length, bool forbidden) {
  static std::mutex changing;
  static Forbidden* table = nullptr;
  if (length == 0) return;
  const std::lock_guard lock(changing);
  // A forked child starts with nothing forbidden.
  if (table == nullptr || table->pid != own_pid()) table = claim_table();
  const auto begin = reinterpret_cast<uint64_t>(address);
  if (table != nullptr && change_forbidden(*table, {begin, begin + length}, forbidden)) return;
  std::fputs("hns-emu: cannot forbid memory: too many ranges or processes, or no run\n", stderr);
  std::abort();
}

Usage count_usage(uint32_t device) {
  if (!join_run()) return {};
  if (std::ranges::any_of(fabric().files.slots(), [](const File& file) {
        return file.life == Life::kLive && file.owner.pid == own_pid() && file.is_closed;
      })) {
    sync_with_supervisor();
  }
  Usage usage = count_objects({.device = device});
  usage.pinned_bytes = pinned_bytes({.device = device});
  return usage;
}

Counts read_counts() {
  return join_run() ? count_traffic() : Counts{};
}

}  // namespace

extern const Probe kProbe EXPORT_AS(hns_emu_probe);
const Probe kProbe{order_fault, hurry_fault, await_fault, set_forbidden, count_usage, read_counts};

}  // namespace hns_emu
