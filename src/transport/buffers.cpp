#include "transport/buffers.hpp"

namespace rebound::transport {
namespace {

constexpr size_t kChunkSize = size_t{2} << 20;

size_t round_up(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// One huge page, which is quicker to translate and to pin than many small ones.
Mapping map_chunk() {
  Mapping space = map(2 * kChunkSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
  const auto start = reinterpret_cast<uintptr_t>(space.get());
  const size_t slack = round_up(start, kChunkSize) - start;
  std::byte* chunk = space.release() + slack;
  if (slack != 0) munmap(chunk - slack, slack);
  munmap(chunk + kChunkSize, kChunkSize - slack);
  madvise(chunk, kChunkSize, MADV_HUGEPAGE);
  return Mapping(chunk, Unmapper{kChunkSize});
}

}  // namespace

Buffers::Buffers(Pins& pins, const BufferLayout& layout) : pins_(pins) {
  const size_t before = std::max(layout.headroom, sizeof(protocol::Header));
  body_offset_ = round_up(before + layout.align_offset, layout.alignment) - layout.align_offset;
  stride_ = round_up(body_offset_ + protocol::kMaxBody, layout.alignment);
}

Buffers::Chunk::Chunk(Pins& pins, size_t count)
    : memory(map_chunk()), pin(pins, memory.get(), kChunkSize, false), buffers(count) {}

void Buffers::gather() {
  free_.splice(received_);
  free_.for_each([this](Buffer& buffer) {
    if (buffer.pin != &chunks_.front()->pin) return;
    BufferList::remove(buffer);
    give(buffer);
  });
}

void Buffers::restock() {
  free_.splice(received_);
  if (free_.empty()) grow();
}

void Buffers::grow() {
  Chunk& chunk = *chunks_.emplace_back(std::make_unique<Chunk>(pins_, kChunkSize / stride_));
  std::byte* slot = chunk.memory.get();
  for (Buffer& buffer : chunk.buffers) {
    buffer.frame = slot + body_offset_ - sizeof(protocol::Header);
    buffer.pin = &chunk.pin;
    free_.push_back(buffer);
    slot += stride_;
  }
}

}  // namespace rebound::transport
