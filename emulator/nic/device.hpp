// One emulated NIC: its limits, its identity and how far a reset has got.
#pragma once

#include <atomic>
#include <cstdint>

#include "nic/address.hpp"
#include "nic/pool.hpp"

namespace hns_emu {

inline constexpr uint32_t kVendorId = 0x19e5;
inline constexpr uint32_t kNodeMajor = 231;
inline constexpr uint32_t kFirstNodeMinor = 192;

inline constexpr uint32_t kMaxDevices = 16;
inline constexpr uint32_t kMaxQps = 1 << 16;
inline constexpr uint32_t kFirstQpNumber = 8;
inline constexpr uint32_t kMaxRegions = 1 << 20;
inline constexpr uint32_t kMaxCqs = 1 << 14;
inline constexpr uint32_t kMaxSrqs = 1 << 12;
inline constexpr uint32_t kMaxDomains = 1 << 14;
inline constexpr uint32_t kMaxAddressHandles = 1 << 16;
inline constexpr uint32_t kMaxFiles = 1 << 12;
inline constexpr uint32_t kMaxQueueDepth = 1 << 15;
inline constexpr uint32_t kMaxCqDepth = 1 << 20;
inline constexpr uint32_t kMaxSges = 64;
inline constexpr uint32_t kMaxInline = 1024;
inline constexpr uint32_t kMaxMessage = 1 << 30;
inline constexpr uint32_t kMaxReads = 128;
inline constexpr uint32_t kMtu = 4096;
inline constexpr uint32_t kKeyShift = 8;

/// The life of a device, from its registration to its removal, in order.
enum class Stage : uint32_t {
  kStarting,   // E: listed, but refuses contexts
  kLinkDown,   // E: usable, but passes no packets
  kUp,         //
  kFailing,    // looks healthy, but holds or drops what it acknowledges
  kDown,       // A: mappings revoked, commands still work
  kResetting,  // B: commands wait
  kResetDone,  // C: commands are skipped
  kGone,       // D: contexts disassociated
};

class Device {
 public:
  /// Counts the lives of the device.
  uint32_t epoch() const { return status_.get() >> kStageBits; }

  /// The stage as seen from a context of that epoch.
  Stage stage(uint32_t epoch) const { return stage_in(status_.get(), epoch); }
  Stage stage() const { return stage(epoch()); }

  void enter(Stage stage) { status_.set(epoch() << kStageBits | static_cast<uint32_t>(stage)); }
  void begin_epoch() {
    set_up_steps = 0;
    status_.set((epoch() + 1) << kStageBits);
  }

  /// Waits until `deadline` for the stages from `first` to `last` to end. Returns the stage
  /// reached.
  Stage sit_out(Stage first, Stage last, uint32_t epoch, Time deadline) const {
    for (;;) {
      const uint32_t status = status_.get();
      const Stage stage = stage_in(status, epoch);
      if (stage < first || stage > last || now() >= deadline) return stage;
      status_.wait(status, deadline);
    }
  }

  const Gid& gid_at(uint32_t index) const { return addresses.at(index, gids); }

  Addresses addresses;
  std::atomic<GidLayout> gids;
  uint64_t guid;
  /// The number in its name, and in that of its node.
  std::atomic<uint32_t> label;
  /// The reset pages of all epochs below this have changed.
  std::atomic<uint32_t> changed_pages;
  std::atomic<bool> has_no_carrier;
  /// What `Ambush::commands_left` counts, since this epoch began.
  std::atomic<uint32_t> set_up_steps;
  /// HIP08 deregisters one region at a time.
  Mutex deregistration;
  /// Send requests whose doorbell was lost in the current reset.
  std::atomic<uint32_t> lost_posts;
  /// Makes atomics atomic among themselves.
  Mutex atomics;
  std::atomic<uint32_t> most_qps;
  std::atomic<uint64_t> refused_qps;
  Directory<kMaxQps, kFirstQpNumber> qp_numbers;
  Directory<kMaxRegions, 1> key_indexes;

 private:
  static constexpr uint32_t kStageBits = 4;

  static Stage stage_in(uint32_t status, uint32_t epoch) {
    if (status >> kStageBits != epoch) return Stage::kGone;
    return static_cast<Stage>(status % (1U << kStageBits));
  }

  Signal status_;
};

}  // namespace hns_emu
