#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "protocol/address.hpp"
#include "transport/lock.hpp"
#include "transport/pins.hpp"

namespace rebound::transport {

// Memory that the program registered. It outlives any hardware key.
class Region {
 public:
  struct Rights {
    bool put;
    bool atomic;
  };

  // Hardware keys are reused, so a hint cannot be taken back. Whoever holds a key without one has
  // to ask, and is then known.
  protocol::Key key(bool revocable) const {
    const Pin::Hint hint = revocable ? Pin::Hint{} : pin().preferred().hint();
    return {id_, hint.epoch, hint.rkey};
  }
  Pin& pin() const { return *pin_.load(std::memory_order_acquire); }
  // The pin that it was added with, which the registration cache shares among regions.
  Pin& shared_pin() const { return *shared_pin_; }

  bool covers(uint64_t address, size_t length) const {
    return address >= address_ && length <= length_ && address - address_ <= length_ - length;
  }
  bool allows(uint64_t address, size_t length, bool atomic) const {
    return (atomic ? rights_.atomic : rights_.put) && covers(address, length);
  }

 private:
  friend class Regions;

  uint64_t id_ = 0;  // Zero while the slot is free.
  uint64_t address_ = 0;
  size_t length_ = 0;
  Rights rights_{};
  std::atomic<Pin*> pin_ = nullptr;  // One of the next two.
  Pin* shared_pin_ = nullptr;
  std::unique_ptr<Pin> own_pin_;
  std::vector<uint64_t> grantees_;
};

// The regions that were added on one device, by id, whichever device serves them.
// Any thread may use it.
class Regions {
 public:
  static constexpr size_t kLimit = size_t{1} << 24;

  explicit Regions(Pins& pins) : pins_(pins) {}

  // `pin` covers the range, and outlives the region. The CPU will store to it unchecked.
  Region& add(Pin& pin, void* address, size_t length, Region::Rights rights);
  // Returns only when no CPU store to the region is under way. Returns the channels that have
  // asked for its hardware key, by generation.
  std::vector<uint64_t> remove(Region& region);

  // Registers the region in this epoch, if that has not happened yet. It can block. While the
  // device is away, it does so on the one that last had to stand in.
  Pinning ensure(Region& region);

  // Keeps every region in place while a peer's request is served.
  class Access {
   public:
    explicit Access(Regions& regions) : regions_(regions), lock_(regions.lock_) {}

    Region* find(uint64_t id) const;
    // A shared pin can have lost parts that this region does not use. False if it has its own.
    bool narrow(Region& region) const;
    // A link on that device has had to wait for a region.
    void note_need_on(Pins& pins) const;
    // The hardware key of a region whose pin on that device is ready.
    static uint32_t grant(Region& region, Pins& pins, uint64_t generation);

   private:
    Regions& regions_;
    std::lock_guard<Lock> lock_;
  };

 private:
  Pinning ensure_on(Pins& pins, Region& region);

  Pins& pins_;
  Lock lock_;
  std::shared_ptr<Pins> stand_in_;
  std::deque<Region> slots_;
  std::vector<uint32_t> free_;
};

}  // namespace rebound::transport
