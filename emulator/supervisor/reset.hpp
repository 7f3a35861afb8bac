// The stages of a reset. A fault calls these in order, as far as it goes.
#pragma once

#include <map>
#include <vector>

#include "supervisor/fault.hpp"
#include "supervisor/stream.hpp"

namespace hns_emu {

/// Takes some devices through a reset together.
class Reset {
 public:
  Reset(Fault& fault, std::vector<uint32_t> devices);
  explicit Reset(Fault& fault) : Reset(fault, {fault.target}) {}

  /// From here on, the devices' RC traffic moves only through streams, on this thread.
  void fail_unnoticed();
  /// Waits a short while for traffic to catch, and for senders to see the false ACKs.
  void catch_work();
  /// Stage A.
  void go_down();
  /// Stage B, which a reset that is stuck never leaves.
  void hang();
  /// Stages B to D.
  void remove();
  /// Stage E, until the devices can be opened.
  void come_back();
  /// When the ports are to come up.
  Time end() const { return schedule_.up; }
  void bring_up();

 private:
  /// When each step after the start of stage A comes.
  struct Schedule {
    Time resetting;
    Time reset_done;
    Time gone;
    Time fatal_event;
    Time starting;
    Time link_down;
    Time up;
  };

  void find_streams(bool own_only);
  void plan_landings(Stream& stream, uint32_t steps, Time start, Time last);
  void hear_late_doorbells();
  void pass_time(Time until);
  void enter(Stage stage);
  void add_damage();

  Fault& fault_;
  std::vector<uint32_t> devices_;
  Random stream_random_;
  Schedule schedule_{};
  std::map<uint64_t, Stream> streams_;  // by connection
  /// Without a stream, the step is to hear doorbells.
  std::multimap<Time, Stream*> late_steps_;
};

}  // namespace hns_emu
