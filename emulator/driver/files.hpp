// The driver's descriptors: uverbs nodes and event files.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include "nic/objects.hpp"

namespace hns_emu {

/// What a descriptor stands for, or null if it is not the driver's. Safe in a signal handler.
File* uverbs_file(int fd);
EventFile* event_file(int fd);

// These follow the conventions of the system calls that they replace.
int open_node(uint32_t node, int flags);
void* map_node(File& file, void* address, size_t size, int protection, off_t offset);
ssize_t read_event(EventFile& file, void* data, size_t size);

/// Makes an async event file or a completion channel. Sets errno on failure.
EventFile* open_event_file(const File& parent, bool is_channel);

/// Frees what `fd` stands for, if anything. The caller closes it.
void release_descriptor(int fd);

/// The mmap offset of the reset page.
uint64_t reset_page_key();

}  // namespace hns_emu
