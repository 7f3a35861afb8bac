// What a device shows in the file system: its sysfs entries, its node and its reset page.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "nic/unique_fd.hpp"

namespace hns_emu {

/// The name that a device has at the start of a run.
std::string device_name(uint32_t device);
std::vector<std::string> device_names(size_t count);

class DeviceFiles {
 public:
  /// Prepares the files under the run's folder, but does not list the device yet.
  DeviceFiles(std::filesystem::path root, uint32_t device);

  uint32_t device() const { return device_; }

  /// Gives the device's next life a healthy reset page of its own.
  void renew_reset_page();
  /// Makes every mapping of the current reset page read as zero.
  void revoke_reset_page();

  void list();
  void unlist();

 private:
  void write_reset_page(uint64_t value);
  std::filesystem::path pci_folder() const;
  template <class Visit>
  void for_each_link(Visit visit) const;

  std::filesystem::path root_;
  uint32_t device_;
  UniqueFd reset_page_;
};

}  // namespace hns_emu
