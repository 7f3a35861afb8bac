// The memory that the supervisor shares with every process that opens a device.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "nic/evidence.hpp"
#include "nic/model.hpp"
#include "nic/objects.hpp"
#include "nic/orders.hpp"

namespace hns_emu {

/// The variable that names a run's folder, and what the folder holds besides `sys` and `dev`.
inline constexpr char kFolderVariable[] = "HNS_EMU_DIR";
inline constexpr char kFabricName[] = "fabric";
inline constexpr char kSocketName[] = "socket";
inline constexpr char kResetPagePrefix[] = "page";

/// The first bytes on each connection to the supervisor: the descriptor that it stands for.
struct Greeting {
  enum class Kind : uint64_t { kUverbs, kEvents } kind;
  Ref object;
};

/// What decides how much memory a process may pin.
struct LockingRights {
  /// Those of the calling process, with the capabilities of its main thread.
  static LockingRights own();

  uint64_t limit;   // RLIMIT_MEMLOCK
  bool is_capable;  // CAP_IPC_LOCK
};

struct Fabric {
  /// CQ rings are mapped over the provider's buffers, so a block is a multiple of any page size.
  static constexpr size_t kBlockSize = 64 * 1024;
  static constexpr uint32_t kBlocks = 1 << 14;

  alignas(kBlockSize) std::byte blocks[kBlocks][kBlockSize];

  pid_t supervisor;
  sockaddr_un socket;
  Time origin;  // of the times in messages and in the log
  Model model;
  LockingRights first_rights;
  uint32_t device_count;
  bool cuts_ip;  // A device's IP addresses fail with its port.
  std::atomic<bool> has_traffic;
  Wire wire;
  Ambush ambush;
  Congestion congestion;
  Orders orders;
  Device devices[kMaxDevices];

  Evidence evidence;
  Worklist waiting_qps;  // have a retry or a flush due
  Worklist interrupts;   // event files whose descriptor is out of date

  Mutex tables;  // guards what follows, and the devices' directories
  std::atomic<uint64_t> last_serial;
  Numbers<kBlocks> free_blocks;
  Pool<File, kMaxFiles> files;
  Pool<EventFile, kMaxFiles> event_files;
  Pool<Domain, kMaxDomains> domains;
  Pool<AddressHandle, kMaxAddressHandles> address_handles;
  Pool<Region, kMaxRegions> regions;
  Pool<Cq, kMaxCqs> cqs;
  Pool<Srq, kMaxSrqs> srqs;
  Pool<Qp, kMaxQps> qps;
};
static_assert(kMaxQps <= Worklist::kCapacity && kMaxFiles <= Worklist::kCapacity);

namespace detail {
inline Fabric* mapped_fabric = nullptr;
inline pid_t own_pid = 0;
}  // namespace detail

/// Maps the fabric for the rest of this process's life. Sets errno on failure.
bool map_fabric(int fd);

inline Fabric& fabric() {
  return *detail::mapped_fabric;
}

inline const Model& model() {
  return fabric().model;
}

/// getpid without a system call.
inline pid_t own_pid() {
  return detail::own_pid;
}

template <class T>
auto& pool_of() {
  Fabric& all = fabric();
  if constexpr (std::is_same_v<T, File>) return all.files;
  if constexpr (std::is_same_v<T, EventFile>) return all.event_files;
  if constexpr (std::is_same_v<T, Domain>) return all.domains;
  if constexpr (std::is_same_v<T, AddressHandle>) return all.address_handles;
  if constexpr (std::is_same_v<T, Region>) return all.regions;
  if constexpr (std::is_same_v<T, Cq>) return all.cqs;
  if constexpr (std::is_same_v<T, Srq>) return all.srqs;
  if constexpr (std::is_same_v<T, Qp>) return all.qps;
}

template <class T>
uint32_t slot_of(const T& object) {
  return pool_of<T>().slot_of(object);
}

template <class T>
Ref ref_to(const T& object) {
  return {slot_of(object), object.serial};
}

inline Device& device_of(const Object& object) {
  return fabric().devices[object.owner.device];
}

inline Stage stage_of(const Object& object) {
  return device_of(object).stage(object.owner.epoch);
}

/// Whether the object's doorbells and other mappings lead nowhere.
inline bool is_revoked(const Object& object) {
  const Stage stage = stage_of(object);
  return stage >= Stage::kDown && (stage == Stage::kGone || model().flavor.revokes_early);
}

inline bool page_has_changed(const Object& object) {
  return device_of(object).changed_pages > object.owner.epoch;
}

/// Whether a command that is reported as a success in this stage has not reached the NIC.
inline bool loses_commands(Stage stage) {
  return stage >= (model().flavor.skips_early ? Stage::kDown : Stage::kResetting) &&
         stage != Stage::kGone;
}

/// The device that has this address, or null.
Device* find_device(const Gid& gid);

}  // namespace hns_emu
