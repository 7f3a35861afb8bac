// What a device shows in the file system: its sysfs entries, its node and its reset page.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "nic/address.hpp"
#include "nic/unique_fd.hpp"

namespace hns_emu {

/// The name that a device has at the start of a run.
std::string device_name(uint32_t device);
std::vector<std::string> device_names(size_t count);

class DeviceFiles {
 public:
  /// Prepares the files under the run's folder, but does not list the device yet.
  DeviceFiles(std::filesystem::path root, uint32_t device);

  /// Its present name.
  std::string name() const;

  /// Gives the device's next life a healthy reset page of its own.
  void renew_reset_page();
  /// Changes what every mapping of the current reset page shows.
  void write_reset_page(uint64_t value);

  void list();
  void unlist();
  /// Tells those who listen over netlink that the port's interface has, or has lost, its carrier.
  void announce_carrier(bool up) const;

  /// Gives a device that is not listed another name and node.
  void rename();
  /// Changes the GID table, and raises the event for that.
  void set_gids(GidLayout layout);

 private:
  uint32_t label() const;
  std::filesystem::path rdma_folder() const;
  std::filesystem::path verbs_folder() const;
  void write_identity() const;
  std::filesystem::path pci_folder() const;
  template <class Visit>
  void for_each_link(Visit visit) const;

  std::filesystem::path root_;
  uint32_t device_;
  UniqueFd reset_page_;
};

}  // namespace hns_emu
