#include "supervisor/options.hpp"

#include <CLI/CLI.hpp>

#include "supervisor/faults.hpp"
#include "supervisor/sysfs.hpp"

namespace hns_emu {
namespace {

constexpr uint32_t kDayMs = 24 * 60 * 60 * 1000;

template <class T>
using Named = std::pair<std::string_view, T>;

constexpr Named<Chip> kChips[] = {{"hip08", {0xa222, 0x100, 32, 32}},
                                  {"hip09", {0xa228, 0x130, 64, kMaxInline}}};

constexpr Named<Flavor> kFlavors[] = {
    {"upstream", {.revokes_early = true}},
    {"proposal", {.page = {.exists = true, .key_offset = 32, .healthy = 1}, .revokes_early = true}},
    {"openeuler",
     {.page = {.exists = true, .key_offset = 48, .healthy = 0xffffffff00000000},
      .revokes_early = true,
      .has_port_events = true}},
    {"port-events", {.revokes_early = true, .has_port_events = true}},
    {"linux-6.1", {}},
    {"linux-2021", {.skips_early = true}},
    {"openeuler-5.10",
     {.page = {.exists = true, .key_offset = 48, .changed = 1, .is_freed = true},
      .out_of_qps = ENOMEM}},
    {"openeuler-4.19",
     {.page = {.exists = true, .changed = 1},
      .skips_early = true,
      .warns_early = true,
      .out_of_qps = EPERM}},
};

std::vector<std::string> names_in(const auto& table) {
  std::vector<std::string> names;
  for (const auto& entry : table) names.emplace_back(entry.first);
  return names;
}

template <class T, size_t N>
T look_up(const Named<T> (&table)[N], std::string_view name) {
  return std::ranges::find(table, name, &Named<T>::first)->second;
}

/// Accepts the listed words, and lists them when it refuses.
CLI::Validator one_of(const std::vector<std::string>& words) {
  return {[words](const std::string& value) { return check_choice(value, words); },
          CLI::detail::join(words, "|")};
}

/// CLI11 would turn a negative number into a huge one.
CLI::Validator whole_number() {
  return {[](const std::string& value) {
            if (value.find_first_not_of("0123456789") == std::string::npos) return std::string();
            return "'" + value + "' is not a whole number";
          },
          ""};
}

}  // namespace

std::string check_choice(const std::string& value, const std::vector<std::string>& words) {
  if (std::ranges::find(words, value) != words.end()) return {};
  return "'" + value + "' is not supported; accepted: " + CLI::detail::join(words, ", ");
}

std::optional<int> parse_options(int argc, char** argv, Options& options) {
  std::string chip = "hip09";
  std::string flavor = "upstream";
  std::string provider = "stock";
  bool no_srq = false;
  uint32_t max_qps = kMaxQps;
  std::vector<std::string> tolerated;
  const std::vector<std::string> offences(std::begin(kOffenceNames), std::end(kOffenceNames));

  CLI::App app("Runs COMMAND with emulated hns RDMA devices, and injects faults.", "hns-emu");
  app.footer(
      "COMMAND and its arguments follow '--'. hns-emu exits with COMMAND's status, or with 123 "
      "after an offence.");
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type);
  };
  const auto add_list = [&](const char* name, auto& values, const char* type, const char* help,
                            const std::vector<std::string>& words) {
    add(name, values, type, help)->delimiter(',')->allow_extra_args(false)->check(one_of(words));
  };
  add("--devices", options.devices, "N", "Number of devices: hns_0, hns_1, ...")
      ->check(CLI::Range(1U, kMaxDevices))
      ->capture_default_str();
  add("--chip", chip, "CHIP", "The NIC")->check(one_of(names_in(kChips)))->capture_default_str();
  add("--flavor", flavor, "FLAVOR", "The kernel driver")
      ->check(one_of(names_in(kFlavors)))
      ->capture_default_str();
  add("--provider", provider, "PROVIDER", "openeuler makes up flush completions in a reset")
      ->check(one_of({"stock", "openeuler"}))
      ->capture_default_str();
  app.add_flag("--no-srq", no_srq, "The firmware offers no shared receive queues");
  add("--max-qp", max_qps, "N", "Most QPs on each device, for all processes together")
      ->check(CLI::Range(1U, kMaxQps))
      ->capture_default_str();
  add_list("--fault", options.faults, "KIND", "Faults to draw from", fault_kinds());
  add("--target", options.target, "DEVICE", "The only device to fail (default: any)");
  add("--every", options.every_ms, "MS", "Mean time from the end of a fault to the next")
      ->check(CLI::Range(0U, kDayMs))
      ->capture_default_str();
  add("--down", options.down_ms, "MS", "Length of each fault")
      ->check(CLI::Range(1U, kDayMs))
      ->capture_default_str();
  add("--window", options.window_ms, "MS", "Longest wait of a fault for work to catch")
      ->check(CLI::Range(1U, kDayMs))
      ->capture_default_str();
  app.add_flag("--cut-ip", options.cuts_ip, "A device's IP addresses fail with its port");
  add("--count", options.count, "N", "Most faults (default: no limit)")->check(whole_number());
  add("--seed", options.seed, "N", "Seed of all random choices")
      ->check(whole_number())
      ->capture_default_str();
  add("--log", options.log, "FILE", "Gets one JSON line for each fault");
  add("--counts", options.counts, "FILE", "Gets the traffic counts as JSON, at the end");
  add_list("--tolerate", tolerated, "OFFENCE", "Offences that do not fail the run", offences);

  const char* inside = "Inside a run, with no COMMAND";
  add("--strike", options.strike, "KIND", "Start a fault now; takes --target and --down")
      ->group(inside);
  app.add_flag("--hurry", options.hurry, "Bring the present fault to its end")->group(inside);
  app.add_flag("--await-calm", options.await_calm, "Wait for the present fault to end")
      ->group(inside);

  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view("--"));
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
    if (!options.strike.empty() || options.hurry || options.await_calm) {
      if (dashes == end) return std::nullopt;
      throw CLI::ValidationError("--strike, --hurry and --await-calm take no COMMAND");
    }
    if (end - dashes < 2) throw CLI::RequiredError("A COMMAND after '--'");
    options.model = {look_up(kChips, chip), look_up(kFlavors, flavor), !no_srq, provider != "stock",
                     max_qps};
    if (options.model.provider_flushes && !options.model.flavor.page.exists) {
      throw CLI::ValidationError("--provider", "'openeuler' needs a --flavor with a reset page");
    }
    if (!options.target.empty()) {
      if (options.faults.empty()) throw CLI::RequiresError("--target", "--fault");
      const std::string error = check_choice(options.target, device_names(options.devices));
      if (!error.empty()) throw CLI::ValidationError("--target", error);
    }
  } catch (const CLI::ParseError& error) {
    app.failure_message([](const CLI::App*, const CLI::Error& cause) {
      return std::string("hns-emu: ") + cause.what() +
             "\nUsage: hns-emu [OPTIONS] -- COMMAND... (see --help)\n";
    });
    return app.exit(error) == 0 ? 0 : kOwnFailure;
  }
  for (const std::string& name : tolerated) {
    options.tolerated |= 1U << (std::ranges::find(offences, name) - offences.begin());
  }
  options.command.assign(dashes + 1, end);
  return std::nullopt;
}

}  // namespace hns_emu
