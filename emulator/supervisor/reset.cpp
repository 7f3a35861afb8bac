#include "supervisor/reset.hpp"

#include <map>

#include "nic/events.hpp"
#include "nic/lifetime.hpp"
#include "supervisor/stream.hpp"
#include "supervisor/system.hpp"

namespace hns_emu {
namespace {

using namespace std::chrono_literals;

/// How long a failing device waits for traffic to catch, and for senders to see its false ACKs.
constexpr Time kLongestWindow = 20ms;
constexpr Time kWindowTick = 100us;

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

Schedule draw_schedule(Time start, Time length, Random& random) {
  const auto within = [&](int low_percent, int high_percent) {
    return start + random.between(length * low_percent / 100, length * high_percent / 100);
  };
  // A global or firmware reset stops the command queue before the driver hears of it.
  const Time resetting = random.one_in(3) ? start : within(5, 15);
  return {resetting,      within(45, 55), within(62, 70), within(72, 76),
          within(80, 86), within(88, 93), start + length};
}

class Reset {
 public:
  explicit Reset(Fault& fault)
      : fault_(fault),
        index_(fault.target.device()),
        device_(fabric().devices[index_]),
        epoch_(device_.epoch()),
        stream_random_(fault.random.split()) {}

  FaultReport run() {
    fail_unnoticed();

    const Time start = now();
    const Schedule schedule = draw_schedule(start, fault_.length, fault_.random);
    go_down(start, schedule);
    enter_at(schedule.resetting, Stage::kResetting);
    enter_at(schedule.reset_done, Stage::kResetDone);
    pass_time(schedule.gone);
    remove_device();
    pass_time(schedule.fatal_event);
    tell_programs();

    pass_time(schedule.starting);
    fault_.target.renew_reset_page();
    device_.enter(++epoch_, Stage::kStarting);
    fault_.target.list();
    enter_at(schedule.link_down, Stage::kLinkDown);
    enter_at(schedule.up, Stage::kUp);
    return {start, now(), damage_};
  }

 private:
  /// From here on, the device's RC traffic moves only through streams, on this thread.
  void fail_unnoticed() {
    device_.lost_posts = 0;
    device_.enter(epoch_, Stage::kFailing);
    wait_for_accesses(index_);
    fault_.announce();

    const Time give_up = now() + kLongestWindow;
    const Time linger = fault_.random.between(200us, 2ms);
    Time earliest_end = kNever;
    do {
      find_streams();
      bool acks_seen = true;
      for (auto& [connection, stream] : streams_) {
        stream.advance();
        if (stream.is_holding()) earliest_end = std::min(earliest_end, now() + linger);
        acks_seen = acks_seen && stream.acks_were_polled();
      }
      if (acks_seen && now() >= earliest_end) return;
    } while (now() < give_up && sleep_until(now() + kWindowTick));
  }

  void find_streams() {
    for (Qp& qp : fabric().qps.slots()) {
      if (qp.state != IBV_QPS_RTS || qp.send_head == qp.send_next) continue;
      const Access sender(qp, qp.sender, std::try_to_lock);
      if (!sender || !Stream::crosses(qp, device_) || streams_.contains(qp.connection)) continue;
      streams_.try_emplace(qp.connection, qp, device_, stream_random_.split());
    }
  }

  void go_down(Time start, const Schedule& schedule) {
    find_streams();
    for (auto& [connection, stream] : streams_) {
      // Stage A is short, but the only one with CQEs, so it gets more than its share.
      const Time last = stream_random_.one_in(3) ? schedule.resetting : schedule.gone;
      for (uint32_t steps = stream.seal(); steps > 0; --steps) {
        late_steps_.emplace(stream_random_.between(start, last), &stream);
      }
    }
    device_.enter(epoch_, schedule.resetting > start ? Stage::kDown : Stage::kResetting);
    fault_.target.revoke_reset_page();
  }

  /// Sleeps, and lands the late work that falls due meanwhile.
  void pass_time(Time until) {
    while (!late_steps_.empty() && late_steps_.begin()->first <= until) {
      const auto step = late_steps_.extract(late_steps_.begin());
      if (sleep_until(step.key())) step.mapped()->land_late();
    }
    sleep_until(until);
  }

  void enter_at(Time time, Stage stage) {
    pass_time(time);
    device_.enter(epoch_, stage);
  }

  void remove_device() {
    for (const auto& [connection, stream] : streams_) stream.add_damage(damage_);
    damage_.in_flight += device_.lost_posts;
    // A command that began in an earlier stage may still be writing CQEs.
    wait_for_accesses(index_);
    fault_.target.unlist();
    {
      const std::lock_guard lock(fabric().tables);
      device_.enter(epoch_, Stage::kGone);
      device_.qp_numbers.clear();
      device_.key_indexes.clear();
    }
    reclaim_abandoned(index_);
  }

  void tell_programs() {
    const std::lock_guard lock(fabric().tables);
    for (EventFile& file : fabric().event_files.slots()) {
      if (file.life == Life::kLive && file.owner.device == index_ && file.owner.epoch == epoch_) {
        disassociate(file);
      }
    }
  }

  Fault& fault_;
  uint32_t index_;
  Device& device_;
  uint32_t epoch_;
  Random stream_random_;
  std::map<uint64_t, Stream> streams_;  // by connection
  std::multimap<Time, Stream*> late_steps_;
  Damage damage_;
};

}  // namespace

FaultReport inject_reset(Fault& fault) {
  return Reset(fault).run();
}

}  // namespace hns_emu
