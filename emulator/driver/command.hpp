// The commands that libibverbs writes to a uverbs node. Each handler returns 0 or an errno.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "nic/fabric.hpp"

namespace hns_emu {

int execute_command(File& file, std::span<const std::byte> bytes);

/// One command. In both directions the driver's part follows the core's, and either side may know
/// a longer version of it than the other.
struct Command {
  File& file;
  std::span<const std::byte> input;
  std::span<std::byte> output;
  /// The NIC never sees this command, though it is reported as a success.
  bool skipped;

  template <class T>
  T read(size_t offset = 0) const {
    T value{};
    if (offset < input.size()) {
      std::memcpy(&value, &input[offset], std::min(sizeof value, input.size() - offset));
    }
    return value;
  }

  template <class T>
  void write(const T& value, size_t offset = 0) const {
    if (offset < output.size()) {
      std::memcpy(&output[offset], &value, std::min(sizeof value, output.size() - offset));
    }
  }

  template <class Core, class Driver>
  void write_both(const Core& core, const Driver& driver) const {
    write(core);
    write(driver, sizeof core);
  }

  /// The object with this handle, if it belongs to the file.
  template <class T>
  T* find(uint32_t handle) const {
    const auto slots = pool_of<T>().slots();
    if (handle >= slots.size()) return nullptr;
    T& object = slots[handle];
    return object.life == Life::kLive && object.owner.file == file.serial ? &object : nullptr;
  }
};

// device_commands.cpp
int get_context(const Command& command);
int query_device(const Command& command);
int query_port(const Command& command);

// memory_commands.cpp
int allocate_domain(const Command& command);
int free_domain(const Command& command);
int register_region(const Command& command);
int deregister_region(const Command& command);
int create_address_handle(const Command& command);
int destroy_address_handle(const Command& command);

// queue_commands.cpp
int create_channel(const Command& command);
int create_cq(const Command& command);
int destroy_cq(const Command& command);
int create_srq(const Command& command);
int modify_srq(const Command& command);
int query_srq(const Command& command);
int destroy_srq(const Command& command);

// qp_commands.cpp
int create_qp(const Command& command);
int query_qp(const Command& command);
int destroy_qp(const Command& command);

// modify_qp.cpp
int modify_qp(const Command& command);
/// Puts a QP in the state that it is created in.
void reset_qp(Qp& qp);

/// RoCE needs a route header, and a source GID.
inline bool is_valid_route(const File& file, bool is_global, uint8_t port, uint8_t gid_index) {
  return is_global && port == 1 && device_of(file).gid_at(gid_index) != kNoGid;
}

}  // namespace hns_emu
