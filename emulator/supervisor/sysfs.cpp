#include "supervisor/sysfs.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "nic/fabric.hpp"
#include "supervisor/system.hpp"

namespace hns_emu {
namespace {

namespace fs = std::filesystem;

constexpr char kInterface[] = "lo";

void put(const fs::path& file, const std::string& value) {
  fs::create_directories(file.parent_path());
  const std::string what = "cannot write " + file.string();
  const UniqueFd fd(check(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), what));
  const std::string line = value + "\n";
  check(write(fd.get(), line.data(), line.size()), what);
}

/// Groups of four hex digits, as sysfs shows GIDs and GUIDs.
std::string in_groups(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    text += fmt::format("{}{:02x}{:02x}", i == 0 ? "" : ":", bytes[i], bytes[i + 1]);
  }
  return text;
}

void put_gids(const fs::path& port, const Addresses& addresses) {
  for (uint32_t index = 0; index < kGidTableLength; ++index) {
    const std::string name = std::to_string(index);
    const bool used = index < kGidsInUse;
    put(port / "gids" / name, in_groups(addresses.at(index)));
    // The kernel fails a read of an empty entry's type, which libibverbs takes to mean v1.
    put(port / "gid_attrs/types" / name,
        used && version_at(index) == Roce::kV2 ? "RoCE v2" : "IB/RoCE v1");
    if (used) put(port / "gid_attrs/ndevs" / name, kInterface);
  }
}

std::string node_name(uint32_t device) {
  return fmt::format("uverbs{}", device);
}

std::string node_number(uint32_t device) {
  return fmt::format("{}:{}", kNodeMajor, kFirstNodeMinor + device);
}

}  // namespace

std::string device_name(uint32_t device) {
  return fmt::format("hns_{}", device);
}

std::vector<std::string> device_names(size_t count) {
  std::vector<std::string> names(count);
  for (uint32_t device = 0; device < count; ++device) names[device] = device_name(device);
  return names;
}

DeviceFiles::DeviceFiles(fs::path root, uint32_t device) : root_(std::move(root)), device_(device) {
  const Device& nic = fabric().devices[device];
  put(root_ / "sys/class/infiniband_verbs/abi_version", std::to_string(IB_USER_VERBS_ABI_VERSION));

  const fs::path pci = pci_folder();
  put(pci / "modalias",
      fmt::format("pci:v{0:08X}d{1:08X}sv{0:08X}sd00000000bc02sc00i00", kVendorId, kPartId));
  put(pci / "vendor", fmt::format("{:#x}", kVendorId));
  put(pci / "device", fmt::format("{:#x}", kPartId));
  put(pci / "numa_node", "-1");
  fs::create_directories(pci / "net" / kInterface);

  const fs::path verbs = pci / "infiniband_verbs" / node_name(device);
  put(verbs / "ibdev", device_name(device));
  put(verbs / "dev", node_number(device));
  put(verbs / "abi_version", "1");

  const fs::path rdma = pci / "infiniband" / device_name(device);
  put(rdma / "node_type", "1: CA");
  put(rdma / "node_guid", in_groups(std::bit_cast<std::array<uint8_t, 8>>(htobe64(nic.guid))));
  put_gids(rdma / "ports/1", nic.addresses);
  put(rdma / "ports/1/pkeys/0", "0xffff");

  for (const fs::path& folder : {verbs, rdma}) {
    fs::create_directory_symlink(fs::path("../../..") / pci.filename(), folder / "device");
  }
  for_each_link([](const fs::path& link, auto&) { fs::create_directories(link.parent_path()); });
}

fs::path DeviceFiles::pci_folder() const {
  return root_ / fmt::format("sys/devices/pci0000:7d/0000:7d:{:02x}.0", device_);
}

/// The links that make the device visible, with the one that discovery starts from last.
template <class Visit>
void DeviceFiles::for_each_link(Visit visit) const {
  // Programs check that a node is a character device. Opening it never reaches this one.
  const fs::path character_device = "/dev/null";
  const fs::path rdma = fs::path("infiniband") / device_name(device_);
  const fs::path verbs = fs::path("infiniband_verbs") / node_name(device_);
  const auto pairs = {
      std::pair{root_ / "sys/class" / rdma, pci_folder() / rdma},
      std::pair{root_ / "dev/infiniband" / node_name(device_), character_device},
      std::pair{root_ / "dev/char" / node_number(device_), character_device},
      std::pair{root_ / "sys/class" / verbs, pci_folder() / verbs},
  };
  for (const auto& [link, target] : pairs) visit(link, target);
}

void DeviceFiles::renew_reset_page() {
  reset_page_ =
      publish_memory(root_ / fmt::format("{}{}", kResetPagePrefix, device_), getpagesize());
  write_reset_page(fabric().reset_page.healthy);
}

void DeviceFiles::revoke_reset_page() {
  write_reset_page(0);
}

void DeviceFiles::write_reset_page(uint64_t value) {
  check(pwrite(reset_page_.get(), &value, sizeof value, 0), "cannot write a reset page");
}

void DeviceFiles::list() {
  // libibverbs tells a new device from the one that it has cached by this time.
  fs::last_write_time(pci_folder() / "infiniband" / device_name(device_),
                      fs::file_time_type::clock::now());
  for_each_link([](const fs::path& link, auto& target) { fs::create_symlink(target, link); });
}

void DeviceFiles::unlist() {
  for_each_link([](const fs::path& link, auto&) { fs::remove(link); });
}

}  // namespace hns_emu
