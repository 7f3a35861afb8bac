#include "transport/regions.hpp"

#include <algorithm>

#include "protocol/marks.hpp"
#include "transport/random.hpp"

namespace rebound::transport {

// An id is the slot's index below 40 random bits.
Region& Regions::add(Pin& pin, void* address, size_t length, Region::Rights rights) {
  uint64_t secret = 0;
  while (secret == 0) secret = random_number() & ~(kLimit - 1);

  const std::lock_guard lock(lock_);
  if (free_.empty()) {
    if (slots_.size() == kLimit) throw std::length_error("there are more than 16,777,216 regions");
    if (free_.capacity() <= slots_.size()) free_.reserve(2 * slots_.size() + 64);
    slots_.emplace_back();
    free_.push_back(static_cast<uint32_t>(slots_.size() - 1));
  }
  Region& region = slots_[free_.back()];
  region.id_ = secret | free_.back();
  free_.pop_back();
  region.address_ = reinterpret_cast<uintptr_t>(address);
  region.length_ = length;
  region.rights_ = rights;
  region.shared_pin_ = &pin;
  region.pin_.store(&pin, std::memory_order_release);
  return region;
}

std::vector<uint64_t> Regions::remove(Region& region) {
  std::unique_ptr<Pin> own_pin;  // Deregistered after the lock has gone.
  const std::lock_guard lock(lock_);
  free_.push_back(static_cast<uint32_t>(region.id_ & (kLimit - 1)));
  region.id_ = 0;
  own_pin = std::move(region.own_pin_);
  return std::exchange(region.grantees_, {});
}

uint32_t Regions::Access::grant(Region& region, Pins& pins, uint64_t generation) {
  std::vector<uint64_t>& grantees = region.grantees_;
  const auto at = std::ranges::lower_bound(grantees, generation);
  if (at == grantees.end() || *at != generation) grantees.insert(at, generation);
  const Pin& pin = region.pin().on(pins);
  region.pin().prefer(pin);
  return pin.hint().rkey;
}

Region* Regions::Access::find(uint64_t id) const {
  const size_t index = id & (kLimit - 1);
  if (id == 0 || index >= regions_.slots_.size()) return nullptr;
  Region& region = regions_.slots_[index];
  return region.id_ == id ? &region : nullptr;
}

bool Regions::Access::narrow(Region& region) const {
  if (region.own_pin_) return false;
  mark<"a region gets a pin of its own">();
  region.own_pin_ = std::make_unique<Pin>(regions_.pins_, reinterpret_cast<void*>(region.address_),
                                          region.length_, true);
  region.pin_.store(region.own_pin_.get(), std::memory_order_release);
  return true;
}

void Regions::Access::note_need_on(Pins& pins) const {
  if (&pins != &regions_.pins_) regions_.stand_in_ = pins.shared_from_this();
}

Pinning Regions::ensure(Region& region) {
  const Pinning result = ensure_on(pins_, region);
  if (result != Pinning::kLater) return result;
  std::unique_lock lock(lock_);
  const std::shared_ptr<Pins> stand_in = stand_in_;
  lock.unlock();
  if (!stand_in || ensure_on(*stand_in, region) != Pinning::kDone) return result;
  region.pin().prefer(region.pin().on(*stand_in));
  return Pinning::kDone;
}

Pinning Regions::ensure_on(Pins& pins, Region& region) {
  const Pinning result = region.pin().on(pins).ensure();
  const bool narrowed = result == Pinning::kUnmapped && Access(*this).narrow(region);
  return narrowed ? region.pin().on(pins).ensure() : result;
}

}  // namespace rebound::transport
