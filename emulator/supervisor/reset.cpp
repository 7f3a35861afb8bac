#include "supervisor/reset.hpp"

#include "nic/events.hpp"
#include "nic/lifetime.hpp"

namespace hns_emu {

using namespace std::chrono_literals;

Reset::Reset(Fault& fault, std::vector<uint32_t> devices)
    : fault_(fault), devices_(std::move(devices)), stream_random_(fault.random.split()) {}

void Reset::fail_unnoticed() {
  for (const uint32_t index : devices_) {
    Device& device = fabric().devices[index];
    device.lost_posts = 0;
    if (device.stage() == Stage::kUp) device.enter(Stage::kFailing);
  }
  for (const uint32_t index : devices_) wait_for_accesses(index);
}

void Reset::catch_work() {
  constexpr Time kTick = 100us;
  const Time give_up = now() + fault_.window;
  const Time linger = draw_linger(fault_.random);
  Time earliest_end = kNever;
  do {
    find_streams(false);
    bool acks_seen = true;
    for (auto& [connection, stream] : streams_) {
      stream.advance();
      if (stream.is_holding()) earliest_end = std::min(earliest_end, now() + linger);
      acks_seen = acks_seen && stream.acks_were_polled();
    }
    if (acks_seen && now() >= earliest_end) return;
  } while (now() < give_up && sleep_until(now() + kTick));
}

void Reset::find_streams(bool own_only) {
  for (Qp& qp : fabric().qps.slots()) {
    if (qp.state != IBV_QPS_RTS || qp.send_head == qp.send_next) continue;
    const Access sender(qp, qp.sender, std::try_to_lock);
    if (!sender || !Stream::can_follow(qp) || streams_.contains(qp.connection)) continue;
    const Device* far = find_device(peer_of(qp).gid);
    const bool responder_fails = std::ranges::any_of(
        devices_, [&](uint32_t index) { return &fabric().devices[index] == far; });
    if (std::ranges::count(devices_, qp.owner.device) > 0 || (responder_fails && !own_only)) {
      streams_.try_emplace(qp.connection, qp, responder_fails, stream_random_.split());
    }
  }
}

void Reset::go_down() {
  const Time start = now();
  fault_.start = std::min(fault_.start, start);
  const auto within = [&](int low_percent, int high_percent) {
    return start + fault_.share(low_percent, high_percent);
  };
  // A global or firmware reset stops the command queue before the driver hears of it.
  const Time resetting = fault_.random.one_in(3) ? start : within(5, 15);
  schedule_ = {resetting,      within(45, 55), within(62, 70),       within(72, 76),
               within(80, 86), within(88, 93), start + fault_.length};

  find_streams(false);
  for (auto& [connection, stream] : streams_) {
    // Stage A is short, but the only one with CQEs, so it gets more than its share.
    const Time last = stream_random_.one_in(3) ? schedule_.resetting : schedule_.gone;
    plan_landings(stream, stream.seal(), start, last);
  }
  const Flavor& flavor = model().flavor;
  if (!flavor.revokes_early) {
    for (const Time time : {schedule_.resetting, schedule_.reset_done}) {
      late_steps_.emplace(time, nullptr);
    }
  }

  enter(resetting > start ? Stage::kDown : Stage::kResetting);
  for (const uint32_t index : devices_) {
    Device& device = fabric().devices[index];
    fault_.devices[index].write_reset_page(flavor.page.changed);
    device.changed_pages = device.epoch() + 1;
    fault_.devices[index].announce_carrier(false);
    if (flavor.warns_early) raise_device_event(index, IBV_EVENT_DEVICE_FATAL);
    if (flavor.has_port_events) raise_device_event(index, IBV_EVENT_PORT_ERR);
  }
}

void Reset::plan_landings(Stream& stream, uint32_t steps, Time start, Time last) {
  for (; steps > 0; --steps) late_steps_.emplace(stream_random_.between(start, last), &stream);
}

void Reset::hear_late_doorbells() {
  find_streams(true);
  const Time start = std::min(now(), schedule_.gone);
  for (auto& [connection, stream] : streams_) {
    plan_landings(stream, stream.take_late_requests(), start, schedule_.gone);
  }
}

/// Sleeps, and takes the late steps that fall due meanwhile.
void Reset::pass_time(Time until) {
  while (!late_steps_.empty() && late_steps_.begin()->first <= until) {
    const auto step = late_steps_.extract(late_steps_.begin());
    if (!sleep_until(step.key())) continue;
    step.mapped() != nullptr ? step.mapped()->land_late() : hear_late_doorbells();
  }
  sleep_until(until);
}

void Reset::enter(Stage stage) {
  for (const uint32_t index : devices_) fabric().devices[index].enter(stage);
}

void Reset::add_damage() {
  for (const auto& [connection, stream] : streams_) stream.add_damage(fault_.damage);
  for (const uint32_t index : devices_) {
    fault_.damage.in_flight += fabric().devices[index].lost_posts;
  }
}

void Reset::hang() {
  pass_time(schedule_.resetting);
  enter(Stage::kResetting);
  pass_time(schedule_.up);
  add_damage();
}

void Reset::remove() {
  pass_time(schedule_.resetting);
  enter(Stage::kResetting);
  pass_time(schedule_.reset_done);
  enter(Stage::kResetDone);
  pass_time(schedule_.gone);
  add_damage();

  for (const uint32_t index : devices_) {
    Device& device = fabric().devices[index];
    // A command that began in an earlier stage may still be writing CQEs.
    wait_for_accesses(index);
    fault_.devices[index].unlist();
    {
      const std::lock_guard lock(fabric().tables);
      device.enter(Stage::kGone);
      device.qp_numbers.clear();
      device.key_indexes.clear();
    }
    reclaim_abandoned(index);
    if (model().flavor.page.is_freed) {
      const uint64_t anything = fault_.random.bits();
      fault_.devices[index].write_reset_page(fault_.random.one_in(2) ? 0 : anything);
    }
  }
  pass_time(schedule_.fatal_event);
  for (const uint32_t index : devices_) disassociate(index);
}

void Reset::come_back() {
  pass_time(schedule_.starting);
  for (const uint32_t index : devices_) {
    fault_.devices[index].renew_reset_page();
    fabric().devices[index].begin_epoch();
    fault_.devices[index].list();
  }
  pass_time(schedule_.link_down);
  enter(Stage::kLinkDown);
}

void Reset::bring_up() {
  enter(Stage::kUp);
  for (const uint32_t index : devices_) fault_.devices[index].announce_carrier(true);
  if (!model().flavor.has_port_events) return;
  for (const uint32_t index : devices_) raise_device_event(index, IBV_EVENT_PORT_ACTIVE);
}

}  // namespace hns_emu
