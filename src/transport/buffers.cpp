#include "transport/buffers.hpp"

namespace rebound::transport {
namespace {

size_t round_up(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

}  // namespace

Buffers::Buffers(Pins& pins, const BufferLayout& layout) : pins_(pins) {
  const size_t before = std::max(layout.headroom, sizeof(protocol::Header));
  body_offset_ = round_up(before + layout.align_offset, layout.alignment) - layout.align_offset;
  stride_ = round_up(body_offset_ + protocol::kMaxBody, layout.alignment);
}

Buffers::Chunk::Chunk(Pins& pins, size_t length)
    : memory(map(length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS)),
      pin(pins, memory.get(), length, false) {}

void Buffers::grow() {
  Chunk& chunk = *chunks_.emplace_back(std::make_unique<Chunk>(pins_, stride_ * kPerChunk));
  std::byte* slot = chunk.memory.get();
  for (Buffer& buffer : chunk.buffers) {
    buffer.frame = slot + body_offset_ - sizeof(protocol::Header);
    buffer.pin = &chunk.pin;
    free_.push_back(buffer);
    slot += stride_;
  }
}

}  // namespace rebound::transport
