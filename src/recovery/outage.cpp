#include "recovery/outage.hpp"

#include "recovery/counters.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

void Outage::begin(const std::string& port, const std::string& cause, Time now) {
  if (open_++ != 0) return;
  since_ = now;
  port_ = port;
  restored_ = false;
  replayed_ = 0;
  warn(port + " paused: " + cause);
}

void Outage::end(bool restored, uint64_t replayed, Time now) {
  restored_ = restored_ || restored;
  replayed_ += replayed;
  if (--open_ != 0 || !restored_) return;

  Counters& totals = counters();
  const auto pause = static_cast<uint64_t>((now - since_) / 1us);
  ++totals.recoveries;
  totals.replayed += replayed_;
  totals.longest_pause_us = std::max(totals.longest_pause_us.load(), pause);
  warn(port_ + " resumed after " + milliseconds(now - since_) + ", " + std::to_string(replayed_) +
       " operations replayed");
}

}  // namespace rebound::recovery
