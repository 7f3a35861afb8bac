#pragma once

#include <atomic>
#include <cstdint>

#include "transport/handles.hpp"
#include "transport/hns.hpp"
#include "transport/signal.hpp"

namespace rebound::transport {

struct Limits {
  uint32_t inline_bytes;
  uint32_t reads_issued;  // At once, on one QP.
  uint32_t reads_served;
  uint32_t queue_depth;
  uint32_t shared_depth;  // Zero without shared receive queues.
  uint32_t completions;
};

// One life of an opened device, from open to reset. Any thread may notice the reset; `alarm` then
// tells the background thread.
class Epoch {
 public:
  // Throws while the device is away.
  Epoch(uint64_t guid, const Signal& alarm);

  uint32_t id() const { return id_; }
  ibv_context& context() const { return *context_; }
  ibv_pd& pd() const { return *pd_; }
  const Limits& limits() const { return limits_; }

  // Cheap enough for every doorbell and poll. Once true, always true.
  bool resetting() {
    if (page_.changed()) [[unlikely]] {
      latch("the reset page changed");
    }
    return cause() != nullptr;
  }
  const char* cause() const { return cause_.load(std::memory_order_acquire); }
  [[gnu::cold]] void latch(const char* cause);

  // resetting(), after asking the kernel too. For when something looks wrong.
  bool probe();
  // Throws unless the device is still at work, and so has obeyed every destroy before this call.
  void prove_working();
  // The kernel has let go of the device, so DMA has stopped, or will with destroy.
  bool disassociated();

  // Takes one pending asynchronous event and marks what it concerns as broken. False if none.
  bool read_event();
  // Whether a port or a GID has changed, in the events read since the last call.
  bool take_port_news() { return std::exchange(port_news_, false); }

 private:
  const Signal& alarm_;
  Context context_;
  Pd pd_;
  hns::ResetPage page_;
  std::atomic<const char*> cause_ = nullptr;
  uint32_t id_;
  bool hns_ = false;
  bool port_news_ = false;
  Limits limits_{};
};

// What a QP, CQ or SRQ carries as its context, to hear of its asynchronous errors.
class Breakable {
 public:
  virtual void on_error_event(const char* event) = 0;

 protected:
  ~Breakable() = default;
};

}  // namespace rebound::transport
