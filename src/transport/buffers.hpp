#pragma once

#include <memory>
#include <vector>

#include "protocol/log.hpp"
#include "transport/pins.hpp"

namespace rebound::transport {

class Channel;
class ReceiveQueue;

// Room for one frame. It is free, posted for a receive, in the inbox, with the program, or in a
// log; its Entry hook serves whichever list that is.
struct Buffer : protocol::Entry {
  std::byte* frame = nullptr;
  Pin* pin = nullptr;
  uint32_t length = 0;  // Of the body.
  protocol::Kind kind{};
  ReceiveQueue* queue = nullptr;  // While posted.
  Channel* channel = nullptr;     // While in the inbox, unless the channel has ended.

  std::byte* body() const { return frame + sizeof(protocol::Header); }
  protocol::Bytes bytes() const { return {body(), length}; }
};

using BufferList = protocol::List<Buffer, protocol::Entry>;

// What a program that keeps received messages asks of their place in memory.
struct BufferLayout {
  size_t headroom = 0;  // Free bytes before the body.
  size_t alignment = 64;
  size_t align_offset = 0;  // The byte of the body that is aligned.
};

// An interface's buffers. They outlive epochs, and grow in chunks as credits allow.
class Buffers {
 public:
  Buffers(Pins& pins, const BufferLayout& layout);

  Buffer& take() {
    if (free_.empty()) [[unlikely]] {
      restock();
    }
    return free_.take_front();
  }
  void give(Buffer& buffer) { free_.push_front(buffer); }
  // Receives go round by themselves, so that a send finds its buffer in this core's cache alone.
  Buffer& take_for_receive() { return received_.empty() ? take() : received_.take_front(); }
  void give_received(Buffer& buffer) { received_.push_front(buffer); }
  // Has the first chunk's buffers taken first, so that a new epoch can start on one pin.
  void gather();

 private:
  struct Chunk {
    Chunk(Pins& pins, size_t count);

    Mapping memory;
    Pin pin;
    std::vector<Buffer> buffers;
  };

  void restock();
  void grow();

  Pins& pins_;
  size_t body_offset_;
  size_t stride_;
  std::vector<std::unique_ptr<Chunk>> chunks_;
  BufferList free_;
  BufferList received_;  // Free too.
};

}  // namespace rebound::transport
