#pragma once

#include "recovery/call_slots.hpp"
#include "recovery/moves.hpp"
#include "recovery/outage.hpp"
#include "recovery/turns.hpp"

namespace rebound::recovery {

class Rail;

// What a process's interfaces on one device share.
struct Commons {
  // Returns when to step the interfaces again at the latest: it may wake the peers of any.
  Time step(Time now) {
    const Time next = turns.step(now);
    return calls.hand_out() ? now : next;
  }

  protocol::List<Rail> rails;
  bool paused = false;
  std::string obstacle;  // Why the device is not running.
  Outage outage;
  Moves moves;
  Turns turns;
  CallSlots calls;
};

}  // namespace rebound::recovery
