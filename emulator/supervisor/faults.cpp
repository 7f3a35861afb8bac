#include "supervisor/faults.hpp"

#include <nlohmann/json.hpp>

#include "nic/fabric.hpp"
#include "supervisor/kinds.hpp"
#include "supervisor/system.hpp"

namespace hns_emu {
namespace {

using std::chrono::milliseconds;

struct Kind {
  const char* name;
  void (*inject)(Fault& fault);
  bool is_final = false;
};

constexpr Kind kKinds[] = {
    {"reset", inject_reset},
    {"reset-all", inject_reset_all},
    {"reset-again", inject_reset_again},
    {"rename", inject_rename},
    {"port-flap", inject_port_flap},
    {"gid-change", inject_gid_change},
    {"qp-fatal", inject_qp_fatal},
    {"cq-error", inject_cq_error},
    {"blackhole", inject_blackhole},
    {"verbs-busy", inject_verbs_busy},
    {"gone", inject_gone, true},
    {"stuck", inject_stuck, true},
};
constexpr char kAll[] = "all";

/// Deals kinds in a random order, so that a short run has each of them too.
std::string deal(std::vector<std::string>& deck, const std::vector<std::string>& names,
                 Random& random) {
  if (deck.empty()) {
    for (const std::string& name : names) {
      for (const Kind& kind : kKinds) {
        if (name == kind.name || (name == kAll && !kind.is_final)) deck.emplace_back(kind.name);
      }
    }
  }
  std::swap(deck[random.below(deck.size())], deck.back());
  std::string kind = std::move(deck.back());
  deck.pop_back();
  return kind;
}

/// The devices that a fault with this target can strike.
std::vector<uint32_t> candidates(const std::string& target) {
  std::vector<uint32_t> devices = working_devices();
  std::erase_if(devices,
                [&](uint32_t device) { return !target.empty() && device_name(device) != target; });
  return devices;
}

int64_t in_ms(Time time) {
  return std::chrono::round<milliseconds>(time).count();
}

}  // namespace

bool wait_until(Time deadline, const std::function<bool()>& condition) {
  const Orders& orders = fabric().orders;
  for (;;) {
    const uint32_t ticket = orders.stir.get();
    if (condition()) return true;
    if (orders.hurried || now() >= deadline) return false;
    orders.stir.wait(ticket, deadline);
  }
}

bool sleep_until(Time deadline) {
  wait_until(deadline, [] { return false; });
  return !fabric().orders.hurried;
}

std::vector<uint32_t> working_devices() {
  std::vector<uint32_t> devices;
  for (uint32_t index = 0; index < fabric().device_count; ++index) {
    if (fabric().devices[index].stage() == Stage::kUp) devices.push_back(index);
  }
  return devices;
}

std::vector<std::string> fault_kinds() {
  std::vector<std::string> names;
  for (const Kind& kind : kKinds) names.emplace_back(kind.name);
  names.emplace_back(kAll);
  return names;
}

Faults::Faults(const Options& options, std::span<DeviceFiles> devices)
    : options_(options), devices_(devices), random_(options.seed), log_("the log", options.log) {
  thread_ = start_thread([this](const std::stop_token& stop) { serve(stop); });
}

void Faults::serve(const std::stop_token& stop) {
  Orders& orders = fabric().orders;
  const std::stop_callback wake(stop, [&] {
    orders.hurry();
    orders.bell.ring();
  });
  const Time every = milliseconds(options_.every_ms);
  uint64_t left = options_.faults.empty() ? 0 : options_.count;
  std::vector<std::string> deck;
  for (Time due = kNever;;) {
    const uint32_t ticket = orders.bell.get();
    orders.hurried = false;
    if (stop.stop_requested()) return;
    if (candidates(options_.target).empty()) {
      due = kNever;
    } else if (due == kNever && left > 0 && fabric().has_traffic) {
      due = now() + random_.between(every / 2, every * 3 / 2);
    }
    if (orders.pending.get() != 0) {
      obey(orders);
    } else if (now() >= due) {
      inject(deal(deck, options_.faults, random_), options_.target, milliseconds(options_.down_ms),
             [] {});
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
  if (refusal.empty() && candidates(target).empty()) refusal = "the device has failed for good";
  orders.refusal[refusal.copy(orders.refusal, sizeof orders.refusal - 1)] = '\0';
  if (!refusal.empty()) return orders.pending.set(0);
  std::vector<std::string> own_deck;
  inject(deal(orders.kind == std::string(kAll) ? ordered_deck_ : own_deck, {orders.kind}, random_),
         target, milliseconds(orders.down_ms), [&] { orders.pending.set(0); });
}

void Faults::inject(const std::string& kind, const std::string& target, Time length,
                    std::function<void()> announce) {
  const std::vector<uint32_t> devices = candidates(target);
  Fault fault{devices_,
              devices[random_.below(devices.size())],
              length,
              milliseconds(options_.window_ms),
              random_.split(),
              ++turns_[kind] % 2 == 0,
              std::move(announce)};
  fabric().orders.under_way.set(1);
  std::ranges::find(kKinds, kind, &Kind::name)->inject(fault);
  log(kind, fault);
  fabric().orders.under_way.set(0);
}

void Faults::log(const std::string& kind, const Fault& fault) {
  nlohmann::ordered_json entry = {
      {"fault", ++logged_},
      {"kind", kind},
      {"device", device_name(fault.target)},
      {"start_ms", in_ms(fault.start - fabric().origin)},
      {"down_ms", in_ms(now() - fault.start)},
      {"in_flight", fault.damage.in_flight},
      {"acked_lost", fault.damage.acked_lost},
      {"landed_late", fault.damage.landed_late},
  };
  for (const auto& [name, word] : fault.words) entry[name] = word;
  for (const auto& [name, number] : fault.numbers) entry[name] = number;
  log_.write(entry);
}

}  // namespace hns_emu
