#include "supervisor/faults.hpp"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "nic/fabric.hpp"
#include "supervisor/reset.hpp"
#include "supervisor/system.hpp"

namespace hns_emu {
namespace {

using std::chrono::milliseconds;

struct Kind {
  const char* name;
  FaultReport (*inject)(Fault& fault);
};

constexpr Kind kKinds[] = {{"reset", inject_reset}};

int64_t in_ms(Time time) {
  return std::chrono::round<milliseconds>(time).count();
}

}  // namespace

bool sleep_until(Time deadline) {
  const Signal& hurried = fabric().orders.hurried;
  while (hurried.get() == 0 && now() < deadline) hurried.wait(0, deadline);
  return hurried.get() == 0;
}

std::vector<std::string> fault_kinds() {
  std::vector<std::string> names;
  for (const Kind& kind : kKinds) names.emplace_back(kind.name);
  return names;
}

Faults::Faults(const Options& options, std::span<DeviceFiles> devices)
    : options_(options), devices_(devices), random_(options.seed) {
  if (!options.log.empty()) {
    log_ = UniqueFd(check(open(options.log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                          "cannot write the log " + options.log));
  }
  thread_ = start_thread([this](const std::stop_token& stop) { serve(stop); });
}

void Faults::serve(const std::stop_token& stop) {
  Orders& orders = fabric().orders;
  const std::stop_callback wake(stop, [&] {
    orders.hurried.set(1);
    orders.bell.ring();
  });
  const Time every = milliseconds(options_.every_ms);
  uint64_t left = options_.faults.empty() ? 0 : options_.count;
  for (Time due = kNever;;) {
    const uint32_t ticket = orders.bell.get();
    orders.hurried.set(0);
    if (stop.stop_requested()) return;
    if (due == kNever && left > 0 && fabric().has_traffic) {
      due = now() + random_.between(every / 2, every * 3 / 2);
    }
    if (orders.pending.get() != 0) {
      obey(orders);
    } else if (now() >= due) {
      inject(options_.faults[random_.below(options_.faults.size())], options_.target,
             milliseconds(options_.down_ms), [] {});
      --left;
      due = kNever;
    } else {
      orders.bell.wait(ticket, due);
    }
  }
}

void Faults::obey(Orders& orders) {
  const std::string target = orders.device;
  std::string refusal = check_choice(orders.kind, fault_kinds());
  if (refusal.empty() && !target.empty()) {
    refusal = check_choice(target, device_names(devices_.size()));
  }
  orders.refusal[refusal.copy(orders.refusal, sizeof orders.refusal - 1)] = '\0';
  if (!refusal.empty()) return orders.pending.set(0);
  inject(orders.kind, target, milliseconds(orders.down_ms), [&] { orders.pending.set(0); });
}

void Faults::inject(const std::string& kind, const std::string& target, Time length,
                    std::function<void()> announce) {
  const std::vector<std::string> names = device_names(devices_.size());
  const uint32_t drawn = random_.below(names.size());
  const uint32_t device = target.empty() ? drawn : std::ranges::find(names, target) - names.begin();
  Fault fault{devices_[device], length, random_.split(), std::move(announce)};
  fabric().orders.under_way.set(1);
  log(++injected_, kind, device, std::ranges::find(kKinds, kind, &Kind::name)->inject(fault));
  fabric().orders.under_way.set(0);
}

void Faults::log(uint64_t number, const std::string& kind, uint32_t device,
                 const FaultReport& report) {
  if (!log_) return;
  const nlohmann::ordered_json entry = {
      {"fault", number},
      {"kind", kind},
      {"device", device_name(device)},
      {"start_ms", in_ms(report.start - origin_)},
      {"down_ms", in_ms(report.end - report.start)},
      {"in_flight", report.damage.in_flight},
      {"acked_lost", report.damage.acked_lost},
      {"landed_late", report.damage.landed_late},
  };
  const std::string line = entry.dump() + "\n";
  check(write(log_.get(), line.data(), line.size()), "cannot write the log " + options_.log);
}

}  // namespace hns_emu
