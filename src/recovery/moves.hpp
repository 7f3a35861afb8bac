#pragma once

#include <set>
#include <string>

#include "recovery/log.hpp"

namespace rebound::recovery {

// Says once where a device's channels go, however many they are, and once that all are back.
class Moves {
 public:
  // A channel's link is now on `port`. If that is empty, it needs no link.
  void note(const std::string& home, bool was_away, const std::string& port) {
    const bool is_away = !port.empty() && port != home;
    away_ += int{is_away} - int{was_away};
    if (is_away && ports_.insert(port).second) warn("traffic of " + home + " moves to " + port);
    if (away_ != 0) return;
    ports_.clear();
    if (port == home) warn("traffic is back on " + home);
  }

 private:
  int away_ = 0;
  std::set<std::string> ports_;
};

}  // namespace rebound::recovery
