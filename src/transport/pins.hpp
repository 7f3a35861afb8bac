#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "protocol/list.hpp"
#include "transport/epoch.hpp"

namespace rebound::transport {

enum class Pinning : uint8_t {
  kDone,
  kLater,  // The device is away or busy.
  kUnmapped,
  kOverLimit,
};

std::string explain(Pinning failure);

class Pins;

// A range that is registered with the hardware when needed, once in each epoch.
class Pin : public protocol::Hook<Pin> {
 public:
  struct Hint {
    uint32_t epoch;  // Zero while it is not registered.
    uint32_t rkey;
  };

  Pin(Pins& pins, void* address, size_t length, bool remote)
      : pins_(pins), address_(address), length_(length), remote_(remote) {}
  ~Pin();

  inline Pinning ensure();
  Hint hint() const { return hint_.load(std::memory_order_acquire); }
  uint32_t lkey() const { return lkey_; }

 private:
  friend class Pins;

  Pins& pins_;
  void* address_;
  size_t length_;
  bool remote_;
  std::atomic<Hint> hint_{};
  uint32_t lkey_ = 0;
  Mr mr_;
};

// A device's registrations. Any thread may use it.
class Pins {
 public:
  void begin_epoch(Epoch& epoch);
  // Only after the fence.
  void end_epoch();

 private:
  friend class Pin;

  Pinning add(Pin& pin);
  void remove(Pin& pin);

  std::mutex mutex_;
  Epoch* epoch_ = nullptr;
  protocol::List<Pin> registered_;
  std::vector<Mr> abandoned_;
};

Pinning Pin::ensure() {
  return hint().epoch != 0 ? Pinning::kDone : pins_.add(*this);
}

}  // namespace rebound::transport
