#pragma once

#include <sanitizer/asan_interface.h>

#include "recovery/links.hpp"
#include "transport/send.hpp"
#include "world.hpp"

namespace rebound::fuzz {

// A channel with one endpoint, on a link whose far end is the fuzzer.
class Wired : public Host {
 public:
  Wired() {
    links_.build();
    channel->attach(sender);
  }
  ~Wired() {
    end();
    interface.remove_sender(sender);
    links_.stop();
    links_.destroy();
    links_.release();
  }

  void connect(uint32_t far_epoch, const protocol::Counts& counts) {
    fence();
    link_ = links_.create(channel->generation(), {});
    link_->connect({kFarPort, far_epoch, 1, 1, 4}, ++number_);
    channel->resume(*link_, counts);
    channel->confirm();
  }

  void end() {
    fence();
    channel->end({transport::Fault::kCancelled, ""}, true);
  }

  // With the background thread's part, which is to register memory.
  void settle() {
    interface.settle();
    while (device.pins().has_requests()) {
      device.pins().serve();
      interface.on_pins_served();
    }
  }

  // Reading past the frame's end is reported, though the buffer is longer.
  void receive(Bytes frame) {
    transport::Buffer& buffer = interface.buffers().take();
    std::copy(frame.begin(), frame.end(), buffer.frame);
    ASAN_POISON_MEMORY_REGION(buffer.frame + frame.size(), protocol::kFrameSize - frame.size());
    const bool kept = channel->receive(buffer, frame.size());
    ASAN_UNPOISON_MEMORY_REGION(buffer.frame, protocol::kFrameSize);
    if (!kept) interface.buffers().give(buffer);
  }

  transport::Interface interface { device, port(), {}, std::chrono::seconds(10) };
  const std::shared_ptr<transport::Channel> channel = interface.channel_to(kFarInterface);
  transport::Sender sender;

 private:
  void fence() {
    if (!link_) return;
    channel->break_link("");
    links_.destroy(*link_);
    links_.release(std::move(link_));
    channel->drain(number_);
  }

  recovery::Links links_{interface, device, port(), true};
  uint64_t number_ = 0;
  recovery::Links::LinkPtr link_;
};

}  // namespace rebound::fuzz
