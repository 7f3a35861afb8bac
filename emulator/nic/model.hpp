// What differs between chips and between kernels.
#pragma once

#include <cerrno>
#include <cstdint>

namespace hns_emu {

struct Chip {
  uint32_t part_id;
  uint32_t hardware_version;
  uint32_t cqe_size;
  uint32_t max_inline;

  /// It has no UD and no direct WQEs, and some commands take other ways through its driver.
  bool is_hip08() const { return hardware_version == 0x100; }
};

struct ResetPage {
  bool exists;
  uint32_t key_offset;  // of its mmap key in the driver's GET_CONTEXT response; 0 if there is none
  uint64_t healthy;     // its first 8 bytes until stage A
  uint64_t changed;     // and from then on
  bool is_freed;        // in stage D, while it is still mapped
};

struct Flavor {
  ResetPage page;
  bool revokes_early;  // Mappings are revoked in stage A, not D.
  bool skips_early;    // Commands succeed falsely from stage A, not C.
  bool warns_early;    // Stage A raises a DEVICE_FATAL of its own.
  bool has_port_events;
  int out_of_qps = ENOSPC;  // what creating one gives when no number is free
};

struct Model {
  Chip chip;
  Flavor flavor;
  bool has_srq;
  bool provider_flushes;  // as openEuler's does
  uint32_t max_qps;       // on each device
};

}  // namespace hns_emu
