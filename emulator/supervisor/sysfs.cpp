#include "supervisor/sysfs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#include "nic/events.hpp"
#include "nic/fabric.hpp"
#include "nic/netlink.hpp"
#include "supervisor/system.hpp"

namespace hns_emu {
namespace {

namespace fs = std::filesystem;

constexpr char kInterface[] = "lo";

void put(const fs::path& file, const std::string& value) {
  fs::create_directories(file.parent_path());
  fs::remove(file);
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

void put_gids(const fs::path& port, const Addresses& addresses, GidLayout layout) {
  for (uint32_t index = 0; index < kGidTableLength; ++index) {
    const std::string name = std::to_string(index);
    const Gid gid = addresses.at(index, layout);
    const bool used = gid != kNoGid;
    put(port / "gids" / name, in_groups(gid));
    // The kernel fails a read of an empty entry's type, which libibverbs takes to mean v1.
    put(port / "gid_attrs/types" / name,
        used && version_at(index) == Roce::kV2 ? "RoCE v2" : "IB/RoCE v1");
    if (used) put(port / "gid_attrs/ndevs" / name, kInterface);
  }
}

/// A socket for each listener, since what one leaves unread counts against the sender.
void announce(const fs::path& root, int protocol, const void* message, size_t size) {
  const Listeners listeners(root.c_str(), protocol);
  for (const fs::directory_entry& listener : fs::directory_iterator(listeners.path())) {
    const UniqueFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const sockaddr_un address = listeners.address(listener.path().filename().c_str());
    sendto(sender.get(), message, size, 0, reinterpret_cast<const sockaddr*>(&address),
           sizeof address);
  }
}

std::string node_name(uint32_t label) {
  return fmt::format("uverbs{}", label);
}

std::string node_number(uint32_t label) {
  return fmt::format("{}:{}", kNodeMajor, kFirstNodeMinor + label);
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

  for (const int protocol : {NETLINK_KOBJECT_UEVENT, NETLINK_ROUTE}) {
    fs::create_directories(Listeners(root_.c_str(), protocol).path());
  }

  const fs::path pci = pci_folder();
  const uint32_t part = model().chip.part_id;
  put(pci / "modalias",
      fmt::format("pci:v{0:08X}d{1:08X}sv{0:08X}sd00000000bc02sc00i00", kVendorId, part));
  put(pci / "vendor", fmt::format("{:#x}", kVendorId));
  put(pci / "device", fmt::format("{:#x}", part));
  put(pci / "numa_node", "-1");
  fs::create_directories(pci / "net" / kInterface);

  const fs::path verbs = verbs_folder();
  write_identity();
  put(verbs / "abi_version", "1");

  const fs::path rdma = rdma_folder();
  put(rdma / "node_type", "1: CA");
  put(rdma / "node_guid", in_groups(std::bit_cast<std::array<uint8_t, 8>>(htobe64(nic.guid))));
  set_gids({});

  for (const fs::path& folder : {verbs, rdma}) {
    fs::create_directory_symlink(fs::path("../../..") / pci.filename(), folder / "device");
  }
  for_each_link([](const fs::path& link, auto&) { fs::create_directories(link.parent_path()); });
}

uint32_t DeviceFiles::label() const {
  return fabric().devices[device_].label;
}

std::string DeviceFiles::name() const {
  return device_name(label());
}

fs::path DeviceFiles::rdma_folder() const {
  return pci_folder() / "infiniband" / name();
}

fs::path DeviceFiles::verbs_folder() const {
  return pci_folder() / "infiniband_verbs" / node_name(label());
}

void DeviceFiles::write_identity() const {
  put(verbs_folder() / "ibdev", name());
  put(verbs_folder() / "dev", node_number(label()));
}

void DeviceFiles::rename() {
  const fs::path rdma = rdma_folder();
  const fs::path verbs = verbs_folder();
  const uint32_t count = fabric().device_count;
  fabric().devices[device_].label = (label() + count) % (2 * count);
  fs::rename(rdma, rdma_folder());
  fs::rename(verbs, verbs_folder());
  write_identity();
}

/// Each layout has a folder, made on first use, so that one link changes the whole table at once.
void DeviceFiles::set_gids(GidLayout layout) {
  Device& nic = fabric().devices[device_];
  const fs::path ports =
      pci_folder() / (layout.is_removed ? "ports" : fmt::format("ports{}", layout.turn));
  if (!fs::exists(ports)) {
    put_gids(ports / "1", nic.addresses, layout);
    put(ports / "1/pkeys/0", "0xffff");
  }
  nic.gids = layout;
  fs::create_directory_symlink(ports, pci_folder() / "next");
  fs::rename(pci_folder() / "next", rdma_folder() / "ports");
  if (nic.stage() < Stage::kDown) raise_device_event(device_, IBV_EVENT_GID_CHANGE);
}

fs::path DeviceFiles::pci_folder() const {
  return root_ / fmt::format("sys/devices/pci0000:7d/0000:7d:{:02x}.0", device_);
}

/// The links that make the device visible, with the one that discovery starts from last.
template <class Visit>
void DeviceFiles::for_each_link(Visit visit) const {
  // Programs check that a node is a character device. Opening it never reaches this one.
  const fs::path character_device = "/dev/null";
  const auto pairs = {
      std::pair{root_ / "sys/class/infiniband" / name(), rdma_folder()},
      std::pair{root_ / "dev/infiniband" / node_name(label()), character_device},
      std::pair{root_ / "dev/char" / node_number(label()), character_device},
      std::pair{root_ / "sys/class/infiniband_verbs" / node_name(label()), verbs_folder()},
  };
  for (const auto& [link, target] : pairs) visit(link, target);
}

void DeviceFiles::renew_reset_page() {
  reset_page_ =
      publish_memory(root_ / fmt::format("{}{}", kResetPagePrefix, device_), getpagesize());
  write_reset_page(model().flavor.page.healthy);
}

void DeviceFiles::write_reset_page(uint64_t value) {
  check(pwrite(reset_page_.get(), &value, sizeof value, 0), "cannot write a reset page");
}

void DeviceFiles::list() {
  // libibverbs tells a new device from the one that it has cached by this time.
  fs::last_write_time(rdma_folder(), fs::file_time_type::clock::now());
  for_each_link([](const fs::path& link, auto& target) { fs::create_symlink(target, link); });
  const std::string uevent =
      fmt::format("add@/{0}{1}ACTION=add{1}DEVPATH=/{0}{1}SUBSYSTEM=infiniband{1}NAME={2}{1}",
                  rdma_folder().lexically_relative(root_ / "sys").string(), '\0', name());
  announce(root_, NETLINK_KOBJECT_UEVENT, uevent.data(), uevent.size());
}

void DeviceFiles::announce_carrier(bool up) const {
  const struct {
    nlmsghdr header;
    ifinfomsg link;
  } message{{.nlmsg_len = sizeof message, .nlmsg_type = RTM_NEWLINK},
            {.ifi_index = 1, .ifi_flags = IFF_UP | (up ? unsigned{IFF_RUNNING} : 0U)}};
  announce(root_, NETLINK_ROUTE, &message, sizeof message);
}

void DeviceFiles::unlist() {
  for_each_link([](const fs::path& link, auto&) { fs::remove(link); });
}

}  // namespace hns_emu
