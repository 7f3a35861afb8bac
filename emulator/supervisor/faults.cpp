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

std::vector<std::string> fault_kinds() {
  std::vector<std::string> names;
  for (const Kind& kind : kKinds) names.emplace_back(kind.name);
  return names;
}

Faults::Faults(const Options& options, std::span<DeviceFiles> devices)
    : options_(options), devices_(devices) {
  if (!options.log.empty()) {
    log_ = UniqueFd(check(open(options.log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                          "cannot write the log " + options.log));
  }
  if (options.faults.empty()) return;
  thread_ = start_thread([this](const std::stop_token& stop) { inject(stop); });
}

void Faults::inject(const std::stop_token& stop) {
  while (!fabric().has_traffic) {
    if (!sleep_until(now() + milliseconds(2), stop)) return;
  }
  Random random(options_.seed);
  const Time every = milliseconds(options_.every_ms);
  for (uint64_t done = 0; done < options_.count; ++done) {
    if (!sleep_until(now() + random.between(every / 2, every * 3 / 2), stop)) return;
    const std::string& name = options_.faults[random.below(options_.faults.size())];
    const uint32_t device = options_.target.value_or(random.below(devices_.size()));
    Fault fault{devices_[device], milliseconds(options_.down_ms), random.split(), stop};
    log(done + 1, name, device, std::ranges::find(kKinds, name, &Kind::name)->inject(fault));
  }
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
