// A simulated process's mappings, and the heap of one that is metered.
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <unordered_map>

#include "model/kernel.hpp"

namespace sim {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// Mapping afresh, and the page faults that follow, would take longer than a whole run.
struct Blocks {
  std::map<std::byte*, size_t, std::greater<>> lengths;
  std::map<size_t, std::vector<std::byte*>> unused;  // By length.
};

Blocks& blocks() {
  static auto& all = *new Blocks;
  return all;
}

void* take_block(size_t length) {
  std::vector<std::byte*>& unused = blocks().unused[length];
  if (unused.empty()) {
    unused.push_back(static_cast<std::byte*>(std::aligned_alloc(kHugePage, length)));
    blocks().lengths[unused.back()] = length;
  }
  std::byte* block = unused.back();
  unused.pop_back();
  return block;
}

// Returns whether a mapping has gone. Trimming the end of a block does nothing.
bool give_block(std::byte* address) {
  const auto block = blocks().lengths.lower_bound(address);
  if (block == blocks().lengths.end() || address >= block->first + block->second) return true;
  if (address == block->first) blocks().unused[block->second].push_back(address);
  return address == block->first;
}

}  // namespace

HeapMeter::HeapMeter(Process& process) : process_(process) {
  instance = this;
}

HeapMeter::~HeapMeter() {
  instance = nullptr;
}

void HeapMeter::on_new(void* address, size_t size) {
  if (!instance || this_process() != &instance->process_) return;
  const Pause pause;
  pause.meter->sizes_[address] = size;
  ++pause.meter->allocations;
  pause.meter->bytes.add(size);
}

void HeapMeter::on_delete(void* address) {
  if (!instance) return;
  const Pause pause;
  if (const auto old = pause.meter->sizes_.extract(address)) pause.meter->bytes.now -= old.mapped();
}

}  // namespace sim

using sim::this_process;

// NOLINTBEGIN(readability-identifier-naming): the linker's names.
extern "C" {

SIM_WRAP(void*, mmap, void* at, size_t length, int rights, int flags, int fd, off_t offset) {
  if (!this_process()) return __real_mmap(at, length, rights, flags, fd, offset);
  void* address = nullptr;
  if (fd < 0) {
    address = sim::take_block(length);
  } else if (const int error = sim::Kernel::find(fd)->map(offset, address)) {
    errno = error;
    return MAP_FAILED;
  }
  ++this_process()->mappings;
  return address;
}

SIM_WRAP(int, munmap, void* address, size_t length) {
  if (!this_process()) return __real_munmap(address, length);
  if (sim::give_block(static_cast<std::byte*>(address))) --this_process()->mappings;
  return 0;
}

SIM_WRAP(int, madvise, void* address, size_t length, int advice) {
  return this_process() ? 0 : __real_madvise(address, length, advice);
}

// The product uses it to look for holes, which reg_mr has reported by then.
SIM_WRAP(int, msync, void* address, size_t length, int flags) {
  return this_process() ? 0 : __real_msync(address, length, flags);
}

// operator new, and operator delete without and with a size.
SIM_WRAP(void*, _Znwm, size_t size) {
  void* address = __real__Znwm(size);
  sim::HeapMeter::on_new(address, size);
  return address;
}

SIM_WRAP(void, _ZdlPv, void* address) {
  sim::HeapMeter::on_delete(address);
  __real__ZdlPv(address);
}

SIM_WRAP(void, _ZdlPvm, void* address, size_t size) {
  sim::HeapMeter::on_delete(address);
  __real__ZdlPvm(address, size);
}
}
// NOLINTEND(readability-identifier-naming)
