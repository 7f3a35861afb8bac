#pragma once

#include "recovery/backoff.hpp"

namespace rebound::recovery {

// How long something that has failed is mistrusted. That doubles each time it fails soon after
// being trusted again, so that channels do not follow a port that flaps.
class Probation {
 public:
  explicit Probation(Duration length) : first_(length), length_(length) {}

  void fail(Time now) {
    if (over(now)) {
      const Duration longest = first_ < 1h ? 64 * first_ : first_;
      length_ = now < ends_ + 4 * length_ ? std::min(2 * length_, longest) : first_;
    }
    ends_ = kNever;
  }
  void begin(Time now) { ends_ = now + length_; }

  bool over(Time now) const { return now >= ends_; }
  Time ends() const { return ends_; }

 private:
  Duration first_;
  Duration length_;
  Time ends_ = Time::min();
};

}  // namespace rebound::recovery
