#pragma once

#include <malloc.h>

#include <cstddef>

extern "C" [[gnu::weak, gnu::visibility("default")]] size_t sanitizer_heap() __asm__(
    "__sanitizer_get_current_allocated_bytes");

// A sanitizer has an allocator of its own, and keeps what was freed resident for a long while.
inline bool is_sanitized() {
  return sanitizer_heap != nullptr;
}

inline size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return is_sanitized() ? sanitizer_heap() : heap.uordblks + heap.hblkhd;
}
