// When faults strike, and their log.
#pragma once

#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "nic/orders.hpp"
#include "supervisor/fault.hpp"
#include "supervisor/options.hpp"
#include "supervisor/record.hpp"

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
  void log(const std::string& kind, const Fault& fault);

  const Options& options_;
  std::span<DeviceFiles> devices_;
  Random random_;
  std::vector<std::string> ordered_deck_;  // for programs that ask for "all"
  std::map<std::string, uint64_t> turns_;
  uint64_t logged_ = 0;
  Record log_;
  std::jthread thread_;
};

}  // namespace hns_emu
