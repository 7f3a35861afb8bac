#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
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
struct Stale;  // Still holds its registration of the retired epoch.

// A range that is registered with one device when needed, once in each epoch.
class Pin : public protocol::Hook<Pin>, public protocol::Hook<Stale> {
 public:
  struct alignas(8) Hint {
    uint32_t epoch;  // Zero while it is not registered.
    uint32_t rkey;
  };

  Pin(Pins& pins, void* address, size_t length, bool remote)
      : pins_(pins), address_(address), length_(length), remote_(remote) {}
  // Cancels a registration that is under way.
  ~Pin();

  bool ready() const { return hint().epoch != 0; }
  Hint hint() const { return hint_.load(std::memory_order_acquire); }
  uint32_t lkey() const { return lkey_; }

  // The pin of this range on that device: this one, or a twin that lasts as long.
  Pin& on(Pins& pins) { return &pins == &pins_ ? *this : twin_on(pins); }
  // A peer has asked for that twin's key, so the next one is likely to want it too.
  void prefer(const Pin& twin) { preferred_.store(&twin, std::memory_order_release); }
  const Pin& preferred() const { return *preferred_.load(std::memory_order_acquire); }

  // Registers it now. That can block for seconds, so hold no lock that the data path takes.
  Pinning ensure();
  // Has the background thread register it.
  [[gnu::cold]] void request();
  // Why the latest Pins::serve() could not register it; kLater if it may yet.
  Pinning failure() const;

 private:
  friend class Pins;

  [[gnu::noinline]] Pin& twin_on(Pins& pins);
  bool can_wait_for_twin() const;

  std::shared_ptr<Pins> other_device_;  // A twin can outlive its device.
  Pins& pins_;
  void* address_;
  size_t length_;
  bool remote_;
  std::atomic<Hint> hint_{};
  uint32_t lkey_ = 0;
  Mr mr_;
  Mr stale_mr_;
  Pin** registrar_ = nullptr;  // How the thread that is registering it refers to it.
  Pinning failure_ = Pinning::kLater;
  uint64_t failed_in_ = 0;
  std::atomic<Pin*> twin_ = nullptr;  // Owned. Each twin has the next.
  std::atomic<const Pin*> preferred_ = this;
};

// A device's registrations. Any thread may use it, and none waits for another's verbs call.
class Pins : public std::enable_shared_from_this<Pins> {
 public:
  // Raising `alarm` wakes the background thread.
  explicit Pins(const Signal& alarm) : alarm_(alarm) {}

  // For the background thread.

  void begin_epoch(std::shared_ptr<Epoch> epoch);
  // Deregisters everything. Only after the fence.
  void end_epoch() { leave_epoch(false); }
  // Instead, if the kernel has let go of the device, and so of the memory. What is left of the
  // registrations is libibverbs' record, which keeps the epoch open until it has been swept.
  void retire_epoch() { leave_epoch(true); }
  bool needs_sweeping() const { return needs_sweeping_; }
  // Frees at most so many.
  void sweep(size_t most = SIZE_MAX);

  bool has_requests() const { return has_requests_; }
  // Registers what has been requested; whoever still lacks a pin then asks again. False if any
  // registration failed.
  bool serve();
  // Whether memory has failed to fit the locked-memory limit a second time, for this device.
  bool twin_over_limit() const { return twin_over_limit_; }

 private:
  friend class Pin;
  using Guard = std::unique_lock<std::mutex>;

  void leave_epoch(bool retire);
  Pinning add(Pin& wanted, Guard& lock);
  void deregister(Mr mr, Guard& lock);
  template <class Call>
  void call_device(Guard& lock, Call call);
  bool running() const { return epoch_ && !epoch_->resetting(); }

  const Signal& alarm_;
  std::mutex mutex_;
  std::shared_ptr<Epoch> epoch_;
  std::shared_ptr<Epoch> retired_;
  protocol::List<Pin> requested_;
  protocol::List<Pin> registered_;
  protocol::List<Pin, Stale> stale_;
  std::vector<Mr> abandoned_;
  std::atomic<bool> needs_sweeping_ = false;
  std::atomic<bool> has_requests_ = false;
  std::atomic<bool> twin_over_limit_ = false;
  uint64_t round_ = 0;  // Of serve().
  int calls_ = 0;       // Verbs calls under way, which the epoch must outlast.
  std::condition_variable returned_;
};

}  // namespace rebound::transport
