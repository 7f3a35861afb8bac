// The watchers that need nothing from the NIC: late doorbells, and objects left behind.
#pragma once

#include "nic/objects.hpp"

namespace hns_emu {

/// This process has mapped the reset page of the file's epoch.
void note_reset_page(const File& file);
/// For a doorbell on a device that is in reset, or gone.
void watch_late_doorbell(const Object& object);

/// This process has begun to work in the file's epoch, and so should close those of earlier ones.
void note_use(const File& file);
void watch_close(const File& file);

}  // namespace hns_emu
