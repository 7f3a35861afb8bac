#include "recovery/connector.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

using protocol::Greeting;

namespace {

// Queues that fail sooner than this have not ended the trouble.
constexpr Duration kShortLife = 100ms;
// Peers that have just connected, as in a job's start-up, are not checked.
constexpr Duration kCheckAfter = 1s;

}  // namespace

Connector::Connector(transport::Device& device, const transport::Port& port, const Options& options,
                     std::unique_ptr<Control> control, Poller& poller, Commons& commons)
    : interface_(device, port, options.layout, options.timeout),
      control_(std::move(control)),
      poller_(poller),
      links_(interface_, options.share_receives),
      site_{interface_, links_, *control_, commons, options.timeout} {}

std::shared_future<void> Connector::close() {
  close_requested_ = true;
  interface_.device().alarm().raise();
  return linger_future_;
}

void Connector::start() {
  control_->serve([this](const Greeting& greeting) { return answer(greeting, poller_.now()); });
}

Time Connector::step(Time now, const std::string& obstacle) {
  if (!obstacle.empty() && obstacle != site_.obstacle) site_.obstacle = obstacle;
  if (close_requested_ && !site_.closing) {
    site_.closing = now;
    for (const auto& [token, peer] : peers_) peer->wake();
  }
  take_notices(now);
  Time next = std::min(control_->step(now), keep_queues(now));
  next =
      std::min(next, attendant_.step(now, links_.running() ? &links_.queues()->epoch() : nullptr));
  take_notices(now);
  check_peers(now);
  next = std::min(next, keep_route(now));
  next = std::min(next, step_peers(now));
  links_.forget_route();

  if (site_.closing && !lingered_ && site_.living == 0 && !site_.agenda.has_ready()) {
    lingered_ = true;
    queues_retry_.reset();  // The program will reuse its memory, so the QPs go first if they can.
    stop("", now);
    next = std::min(next, keep_queues(now));
    linger_promise_.set_value();
  }
  bool busy = site_.paused != 0 || site_.agenda.has_ready();
  site_.calling.for_each([&](const Peer& peer) { busy = busy || !peer.holds_call(); });
  interface_.want_cpu(busy);
  return std::min(next, site_.agenda.next(now));
}

// Rebuilds the shared queues when they alone have failed, and builds them on a new device.
Time Connector::keep_queues(Time now) {
  transport::Epoch* epoch = interface_.device().epoch();
  if (!epoch || epoch->resetting()) return kNever;
  if (const transport::Queues* queues = links_.queues(); queues && !stopped_ && queues->failure()) {
    if (epoch->probe()) return kNever;
    mark<"the shared queues are rebuilt alone">();
    stop(queues->failure(), now);
    if (now - built_at_ < kShortLife) {
      queues_retry_.fail(now);
    } else {
      queues_retry_.reset();
    }
  }
  // An interface that nobody talks to pins no memory.
  const bool wanted = !lingered_ && (links_.queues() || !peers_.empty());
  if (!stopped_ && (completion_events_ || !wanted)) return kNever;
  if (std::exchange(epoch_id_, epoch->id()) != epoch->id()) queues_retry_.reset();
  if (!queues_retry_.due(now)) return queues_retry_.retry_at();
  try {
    if (stopped_) {
      if (epoch->probe()) return kNever;
      destroy();
      links_.prove_stopped(now - stopped_at_ >= site_.timeout);
      release();
    }
    if (lingered_) return now;
    if (!links_.queues()) links_.build(*epoch);
    built_at_ = poller_.now();
    completion_events_.emplace(poller_, links_.queues()->event_fd(), EPOLLIN, [this] {
      links_.queues()->take_events();
      attendant_.on_event();
    });
  } catch (const std::exception& error) {
    mark<"a step towards the shared queues fails">();
    site_.obstacle = as_obstacle(error);
    epoch->probe();
    return queues_retry_.fail(now);
  }
  site_.obstacle.clear();
  attendant_.on_event();
  return kNever;
}

// Peers that cannot make a QP wait here, so that one back-off serves them all.
Time Connector::keep_route(Time now) {
  if (!links_.running()) return kNever;
  if (links_.lacks_route()) {
    if (site_.stalled.empty()) return kNever;
    if (!route_retry_.due(now)) return route_retry_.retry_at();
    try {
      links_.find_route();
    } catch (const std::exception& error) {
      as_obstacle(error);
      links_.queues()->epoch().probe();
      return route_retry_.fail(now);
    }
  }
  route_retry_.reset();
  wake_stalled();
  return kNever;
}

void Connector::wake_stalled() {
  while (Peer* peer = site_.stalled.pop_front()) peer->wake();
}

void Connector::stop(const std::string& cause, Time now) {
  if (!links_.queues() || std::exchange(stopped_, true)) return;
  stopped_at_ = now;
  completion_events_.reset();
  links_.stop();
  for (const auto& [token, peer] : peers_) {
    peer->stop(cause, now);
    if (!peer->settled()) peer->wake();
  }
}

bool Connector::destroy() {
  bool all = true;
  for (const auto& [token, peer] : peers_) all = peer->destroy_link() && all;
  links_.destroy();
  return all;
}

void Connector::release() {
  for (const auto& [token, peer] : peers_) peer->release_link();
  links_.release();
  stopped_ = false;
  route_retry_.reset();
  wake_stalled();
}

void Connector::break_links(const std::vector<uint64_t>& generations, const FenceWaiter& waiter,
                            Time now) {
  for (const uint64_t generation : generations) {
    const auto found = by_generation_.find(generation);
    if (found == by_generation_.end()) continue;
    found->second->break_link(waiter, now);
    found->second->wake(true);
  }
}

void Connector::on_pins_served() {
  const std::lock_guard lock(interface_.lock());
  interface_.on_pins_served();
}

void Connector::on_news(Time now) {
  queues_retry_.reset();
  route_retry_.reset();
  for (const auto& [token, peer] : peers_) {
    if (peer->settled()) continue;
    peer->try_afresh(now);
    peer->wake();
  }
}

void Connector::take_notices(Time now) {
  if (!interface_.has_notices()) return;
  const std::lock_guard lock(interface_.lock());
  while (transport::Channel* channel = interface_.take_noticed()) {
    adopt(channel->shared_from_this(), now).wake(channel->claims_link());
  }
}

Peer& Connector::adopt(std::shared_ptr<transport::Channel> channel, Time now) {
  std::unique_ptr<Peer>& peer = peers_[channel->far().token];
  if (!peer || peer->ended()) {
    if (peer) bury(*peer, now);
    peer = std::make_unique<Peer>(site_, std::move(channel), now);
    by_generation_[peer->generation()] = peer.get();
    rota_.push_back(*peer);
    checks_due_ += 2;
  }
  return *peer;
}

// A peer that dies while idle would keep its link for ever. Checking two old peers for each new one
// bounds those by the living, and needs no timer.
void Connector::check_peers(Time now) {
  for (; checks_due_ != 0; --checks_due_) {
    Peer* peer = rota_.pop_front();
    if (!peer) continue;
    rota_.push_back(*peer);
    if (now - peer->stepped() >= kCheckAfter) peer->check();
  }
}

// There are few calls at any time, so looking at each is cheap.
Time Connector::step_peers(Time now) {
  const auto wake_callers = [this] {
    site_.calling.for_each([](Peer& peer) {
      if (peer.has_call_news()) peer.wake(true);
    });
  };
  ++site_.rounds;
  wake_callers();
  site_.agenda.run(now, [&](Agenda::Task& task) {
    auto& peer = static_cast<Peer&>(task);
    peer.wake_at(peer.step(now));
    if (!peer.ended()) return;
    bury(peer, now);
    // While closing, a peer is kept for the final counts that it may be asked for again.
    if (!site_.closing) peers_.erase(peer.token());
  });
  wake_callers();  // A call can fail at once.
  const Time next = site_.commons.step(now);
  if (!links_.running() || site_.stalled.empty()) return next;
  return std::min(next, std::max(now, route_retry_.retry_at()));
}

void Connector::bury(Peer& peer, Time now) {
  if (by_generation_.erase(peer.generation()) == 0 || peer.far_generation() == 0) return;
  ended_.bury(peer.token(), peer.far_generation(), peer.reason(), now);
}

Greeting Connector::answer(const Greeting& greeting, Time now) {
  const uint64_t token = greeting.from.token;
  const auto short_answer = [&](Greeting::Type type, Greeting::Reason reason = {}) {
    return Greeting{.type = type, .reason = reason, .to_token = token, .from = address()};
  };
  const auto found = peers_.find(token);
  // One that is kept for its final counts answers for itself, as does one that the caller names.
  const bool known =
      found != peers_.end() &&
      (found->second->ended() || greeting.to_generation == found->second->generation());
  if (const auto reason = ended_.find(token, greeting.from_generation); reason && !known) {
    mark<"a channel that has ended is refused">();
    return short_answer(Greeting::Type::kFailed, *reason);
  }

  if (found != peers_.end()) {
    Peer& peer = *found->second;
    const Peer::Place place = peer.place(greeting);
    if (place == Peer::Place::kOlder) return short_answer(Greeting::Type::kFailed);
    if (place == Peer::Place::kSame) return peer.answer(greeting, now);
    if (site_.closing) return short_answer(Greeting::Type::kGoodbye);
    mark<"a peer calls about a newer channel">();
    peer.give_up(transport::Fault::kBroken, "the peer has given the channel up");
    peer.wake(true);
    return short_answer(Greeting::Type::kWait);
  }

  if (greeting.to_generation != 0) return short_answer(Greeting::Type::kFailed);
  if (site_.closing) return short_answer(Greeting::Type::kGoodbye);
  if (!greeting.from.callable()) return short_answer(Greeting::Type::kFailed);
  if (greeting.type == Greeting::Type::kShutOut) site_.commons.turns.plead(greeting.from.hosts[0]);
  if (greeting.type != Greeting::Type::kOffer) return short_answer(Greeting::Type::kWait);
  std::unique_lock lock(interface_.lock());
  Peer& peer = adopt(interface_.channel_to(greeting.from), now);
  lock.unlock();
  keep_queues(now);
  return peer.answer(greeting, now);
}

}  // namespace rebound::recovery
