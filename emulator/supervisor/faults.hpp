// When faults strike, and their log.
#pragma once

#include <span>
#include <string>
#include <thread>
#include <vector>

#include "nic/orders.hpp"
#include "supervisor/fault.hpp"
#include "supervisor/options.hpp"

namespace hns_emu {

/// The names that --fault accepts.
std::vector<std::string> fault_kinds();

/// Injects the faults that the options and programs ask for, one at a time, for as long as it
/// exists.
class Faults {
 public:
  Faults(const Options& options, std::span<DeviceFiles> devices);

 private:
  void serve(const std::stop_token& stop);
  void obey(Orders& orders);
  void inject(const std::string& kind, const std::string& target, Time length,
              std::function<void()> announce);
  void log(uint64_t number, const std::string& kind, uint32_t device, const FaultReport& report);

  const Options& options_;
  std::span<DeviceFiles> devices_;
  Random random_;
  uint64_t injected_ = 0;
  Time origin_ = now();
  UniqueFd log_;
  std::jthread thread_;
};

}  // namespace hns_emu
