#include "recovery/rail.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

using protocol::Health;

namespace {

// Queues that fail sooner than this have not ended the trouble.
constexpr Duration kShortLife = 100ms;
// Away from home, queues outlast their last link by this: each pair of CQs slows every poll.
constexpr Duration kIdleLife = 1s;

}  // namespace

Rail::Rail(Owner& owner, transport::Interface& interface, const Berth& berth,
           const Options& options, Poller& poller)
    : owner_(owner),
      commons_(berth.commons),
      poller_(poller),
      options_(options),
      links_(interface, berth.device, berth.port, options.share_receives),
      state_{berth.port.address, berth.port.control_host, berth.port.prefix, Health::kSteady, {}},
      probation_(options.failback_delay) {
  state_.port.alias = 0;
}

transport::Epoch* Rail::working_epoch() const {
  transport::Epoch* epoch = links_.device().epoch();
  return epoch && !epoch->resetting() ? epoch : nullptr;
}

const char* Rail::probe() const {
  transport::Epoch* epoch = links_.device().epoch();
  return epoch && epoch->probe() ? epoch->cause() : nullptr;
}

Time Rail::step(Time now) {
  if (!commons_.obstacle.empty() && commons_.obstacle != obstacle_) obstacle_ = commons_.obstacle;
  Time next = kNever;
  if (const transport::Epoch* epoch = working_epoch()) {
    if (std::exchange(epoch_id_, epoch->id()) != epoch->id()) {
      queues_retry_.reset();
      route_retry_.reset();
      failing_ = false;
      suspect();
    }
    next = keep_queues(now);
    next = std::min(next, keep_route(now));
    if (commons_.turns.waiters() != 0 && running() && links_.free_kept(now)) {
      commons_.turns.retry();
      next = now;
    }
  }
  assess(now);
  return watched() && state_.health == Health::kFresh ? std::min(next, probation_.ends()) : next;
}

void Rail::assess(Time now) {
  Health health = Health::kDown;
  if (commons_.paused) {
    health = Health::kPaused;
  } else if (const transport::Epoch* epoch = working_epoch();
             epoch && !failing_ && !links_.lacks_route()) {
    // A new device's port has yet to be looked at.
    if (epoch->id() != epoch_id_) return;
    if (!state_.usable()) probation_.begin(now);
    health = probation_.over(now) ? Health::kSteady : Health::kFresh;
  }
  if (health == state_.health) return;
  if (health == Health::kDown && state_.usable()) probation_.fail(now);
  owner_.on_health(std::exchange(state_.health, health), health, now);
}

bool Rail::wants_queues(Time now) const {
  // An interface that nobody talks to pins no memory.
  if (closed_ || commons_.paused || !used_at_) return false;
  return options_.home || failing_ || links_.in_use() || now < *used_at_ + kIdleLife;
}

void Rail::prepare(Time now) {
  used_at_ = now;
  if (!has_queues()) step(now);
}

// Rebuilds the shared queues when they alone have failed, and builds them on a new device.
Time Rail::keep_queues(Time now) {
  if (std::exchange(had_links_, links_.in_use())) used_at_ = now;
  const bool wanted = wants_queues(now);
  if (has_queues() && !stopped_ && (links_.queues()->failure() || !wanted)) {
    vet(now);
    if (probe()) return kNever;
    if (const char* failure = links_.queues()->failure()) {
      mark<"the shared queues are rebuilt alone">();
      stop(failure, now);
      if (now - built_at_ < kShortLife) {
        queues_retry_.fail(now);
      } else {
        queues_retry_.reset();
      }
    } else {
      commons_.paused ? mark<"a pause stops a rail">() : mark<"an idle rail gives up its queues">();
      stop(commons_.paused ? "rebound pause" : "", now);
    }
  }
  if (!stopped_ && !wanted) {
    if (!commons_.paused) obstacle_.clear();
    return kNever;
  }
  if (!stopped_ && completion_events_) {
    return options_.home || links_.in_use() ? kNever : used_at_.value_or(now) + kIdleLife;
  }
  if (!queues_retry_.due(now)) return queues_retry_.retry_at();
  try {
    vet(now);
    if ((stopped_ || failing_) && probe()) return kNever;
    if (stopped_) {
      destroy();
      release(links_.prove_stopped(now - stopped_at_ >= options_.timeout));
    }
    if (wanted) build_queues();
  } catch (const std::exception& error) {
    mark<"a step towards the shared queues fails">();
    obstacle_ = as_obstacle(error);
    failing_ = true;
    probe();
    suspect();
    return queues_retry_.fail(now);
  }
  failing_ = false;
  return wanted && options_.home ? kNever : now;
}

void Rail::build_queues() {
  if (!has_queues()) links_.build();
  built_at_ = poller_.now();
  completion_events_.emplace(poller_, links_.queues()->event_fd(), EPOLLIN, [this] {
    links_.queues()->take_events();
    owner_.on_completion_event();
  });
  obstacle_.clear();
  owner_.on_completion_event();
}

// Peers that cannot make a QP wait here, so that one back-off serves them all.
Time Rail::keep_route(Time now) {
  if (!working_epoch() || closed_ || commons_.paused) return kNever;
  const bool awaited = watched() || (running() && !stalled_.empty());
  if (std::exchange(suspect_, false) || (links_.lacks_route() && awaited)) {
    if (!route_retry_.due(now)) return route_retry_.retry_at();
    try {
      links_.forget_route();
      links_.find_route();
    } catch (const std::exception& error) {
      as_obstacle(error);
      probe();
      return route_retry_.fail(now);
    }
  }
  if (links_.lacks_route()) return kNever;
  route_retry_.reset();
  if (running()) wake_stalled();
  return kNever;
}

void Rail::vet(Time now) {
  transport::Epoch* epoch = working_epoch();
  if (!epoch || !watched() || !links_.lacks_route() || now < vet_at_) return;
  vet_at_ = now + kShortLife;
  try {
    epoch->prove_working();
  } catch (const std::system_error& error) {
    as_obstacle(error);  // A reset has been latched, and anything else is for the fence to meet.
  }
}

void Rail::wake_stalled() {
  while (Stallable* peer = stalled_.pop_front()) peer->wake();
}

// The program will reuse its memory, so the QPs go first if they can.
void Rail::close(Time now) {
  closed_ = true;
  queues_retry_.reset();
  stop("", now);
}

void Rail::stop(const std::string& cause, Time now) {
  if (!has_queues() || std::exchange(stopped_, true)) return;
  stopped_at_ = now;
  completion_events_.reset();
  links_.stop();
  owner_.stop_links(*this, cause, now);
}

bool Rail::destroy() {
  const bool all = owner_.destroy_links(*this);
  links_.destroy();
  return all;
}

void Rail::release(bool proven) {
  owner_.release_links(*this, proven);
  links_.release();
  if (!watched()) links_.forget_route_obstacle();
  stopped_ = false;
  route_retry_.reset();
  wake_stalled();
}

void Rail::on_news(Time now) {
  queues_retry_.reset();
  route_retry_.reset();
  suspect();
  owner_.on_news(now);
}

}  // namespace rebound::recovery
