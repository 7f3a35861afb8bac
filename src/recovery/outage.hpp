#pragma once

#include <string>

#include "recovery/backoff.hpp"

namespace rebound::recovery {

// Reports a device's outage once, however many links it takes down. It lasts from the first
// begin() until each has had its end().
class Outage {
 public:
  void begin(const std::string& port, const std::string& cause, Time now);
  void end(bool restored, uint64_t replayed, Time now);
  bool ongoing() const { return open_ != 0; }

 private:
  int open_ = 0;
  Time since_;
  std::string port_;
  bool restored_ = false;
  uint64_t replayed_ = 0;
};

}  // namespace rebound::recovery
