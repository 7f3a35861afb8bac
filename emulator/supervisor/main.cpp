// hns-emu: runs a command with emulated hns devices.
#include <cstdio>

#include "nic/fabric.hpp"
#include "nic/requester.hpp"
#include "probe.hpp"
#include "supervisor/clients.hpp"
#include "supervisor/faults.hpp"
#include "supervisor/options.hpp"
#include "supervisor/process.hpp"
#include "supervisor/record.hpp"
#include "supervisor/sysfs.hpp"
#include "supervisor/system.hpp"
#include "supervisor/worker.hpp"

namespace hns_emu {
namespace {

void set_up_fabric(const UniqueFd& memory, const Options& options) {
  check(map_fabric(memory.get()) ? 0 : -1, "cannot map shared memory");
  Fabric& all = fabric();
  new (&all.tables) Mutex;
  new (&all.orders.caller) Mutex;
  all.supervisor = getpid();
  all.origin = now();
  all.first_rights = LockingRights::own();
  all.evidence.tolerated = options.tolerated;
  all.model = options.model;
  all.device_count = options.devices;
  all.cuts_ip = options.cuts_ip;
  for (uint32_t index = 0; index < options.devices; ++index) {
    Device& device = all.devices[index];
    new (&device.atomics) Mutex;
    new (&device.deregistration) Mutex;
    const auto host = static_cast<uint8_t>(index + 1);
    device.addresses = Addresses::of(host);
    device.guid = 0x020000fffe000000 + host;
    device.label = index;
    device.enter(Stage::kUp);
  }
}

/// Returns whether there were any.
bool report_offences() {
  const Evidence& evidence = fabric().evidence;
  const uint64_t count = evidence.offences;
  for (uint64_t i = 0; i < std::min<uint64_t>(count, Evidence::kMessages); ++i) {
    std::fprintf(stderr, "hns-emu: %s\n", evidence.messages[i]);
  }
  if (count > Evidence::kMessages) {
    std::fprintf(stderr, "hns-emu: and %zu more offences\n", count - Evidence::kMessages);
  }
  return count > 0;
}

int supervise(const Options& options) {
  const Record counts("the counts", options.counts);
  const TemporaryFolder folder;
  Process process(folder.path());
  const UniqueFd memory = publish_memory(folder.path() / kFabricName, sizeof(Fabric));
  set_up_fabric(memory, options);

  std::vector<DeviceFiles> devices;
  for (uint32_t index = 0; index < options.devices; ++index) {
    DeviceFiles& files = devices.emplace_back(folder.path(), index);
    files.renew_reset_page();
    files.list();
  }

  const Clients clients(folder.path() / kSocketName);
  const std::jthread retries =
      start_worker(fabric().waiting_qps, [](uint32_t slot) { return attend(fabric().qps[slot]); });
  const Faults faults(options, devices);
  const int status = process.run(options.command);
  counts.write(count_traffic());
  return report_offences() ? kOffended : status;
}

/// Acts on the run that this process is part of.
int steer(const Options& options) {
  if (!present()) throw std::runtime_error("this option works only inside a run of hns-emu");
  if (!options.strike.empty()) strike(options.strike, options.target, options.down_ms);
  if (options.hurry) hurry();
  if (options.await_calm) await_calm();
  return 0;
}

}  // namespace
}  // namespace hns_emu

int main(int argc, char** argv) {
  try {
    hns_emu::Options options;
    if (const auto status = hns_emu::parse_options(argc, argv, options)) return *status;
    return options.command.empty() ? hns_emu::steer(options) : hns_emu::supervise(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hns-emu: %s\n", error.what());
    return hns_emu::kOwnFailure;
  }
}
