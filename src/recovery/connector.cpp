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
                     std::unique_ptr<Control> control, Poller& poller, Outage& outage)
    : interface_(device, port, options.layout, options.timeout),
      control_(std::move(control)),
      poller_(poller),
      links_(interface_, options.share_receives),
      site_{interface_, links_, *control_, outage, options.timeout} {}

std::shared_future<void> Connector::close() {
  close_requested_ = true;
  interface_.device().alarm().raise();
  return linger_future_;
}

void Connector::start() {
  control_->serve([this](const Greeting& greeting) { return answer(greeting, poller_.now()); });
}

Time Connector::step(Time now, const std::string& obstacle) {
  if (!obstacle.empty()) site_.obstacle = obstacle;
  if (close_requested_ && !std::exchange(site_.closing, true)) {
    for (const auto& [token, peer] : peers_) unsettled_.push_back_once(*peer);
  }
  take_notices(now);
  Time next = std::min(control_->step(now), keep_queues(now));
  next =
      std::min(next, attendant_.step(now, links_.running() ? &links_.queues()->epoch() : nullptr));
  take_notices(now);
  check_peers(now);
  next = std::min(next, step_peers(now));

  if (site_.closing && !lingered_ &&
      std::ranges::all_of(peers_, [](const auto& entry) { return entry.second->ending(); })) {
    lingered_ = true;
    retry_at_ = now;  // The program will reuse its memory, so the QPs go first if they can.
    stop("", now);
    next = std::min(next, keep_queues(now));
    linger_promise_.set_value();
  }
  return next;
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
      retry_at_ = now + backoff(now - trouble_since_);
    } else {
      trouble_since_ = now;
    }
  }
  // An interface that nobody talks to pins no memory.
  const bool wanted = !lingered_ && (links_.queues() || !peers_.empty());
  if (!stopped_ && (completion_events_ || !wanted)) return kNever;
  if (now < retry_at_) return retry_at_;
  if (std::exchange(epoch_id_, epoch->id()) != epoch->id()) trouble_since_ = now;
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
    return retry_at_ = now + backoff(now - trouble_since_);
  }
  site_.obstacle.clear();
  attendant_.on_event();
  return kNever;
}

void Connector::stop(const std::string& cause, Time now) {
  if (!links_.queues() || std::exchange(stopped_, true)) return;
  stopped_at_ = now;
  completion_events_.reset();
  links_.stop();
  for (const auto& [token, peer] : peers_) {
    peer->stop(cause, now);
    unsettled_.push_back_once(*peer);
  }
}

void Connector::destroy() {
  for (const auto& [token, peer] : peers_) peer->destroy_link();
  links_.destroy();
}

void Connector::release() {
  for (const auto& [token, peer] : peers_) peer->release_link();
  links_.release();
  stopped_ = false;
}

void Connector::break_links(const std::vector<uint64_t>& generations, const FenceWaiter& waiter,
                            Time now) {
  for (const auto& [token, peer] : peers_) {
    if (std::ranges::find(generations, peer->generation()) == generations.end()) continue;
    peer->break_link(waiter, now);
    unsettled_.push_back_once(*peer);
  }
}

void Connector::on_pins_served() {
  const std::lock_guard lock(interface_.lock());
  interface_.on_pins_served();
}

void Connector::on_news(Time now) {
  retry_at_ = trouble_since_ = now;
  unsettled_.for_each([now](Peer& peer) { peer.try_afresh(now); });
}

void Connector::take_notices(Time now) {
  if (!interface_.has_notices()) return;
  const std::lock_guard lock(interface_.lock());
  while (transport::Channel* channel = interface_.take_noticed()) {
    adopt(channel->shared_from_this(), now);
  }
}

Peer& Connector::adopt(std::shared_ptr<transport::Channel> channel, Time now) {
  std::unique_ptr<Peer>& peer = peers_[channel->far().token];
  if (!peer || peer->ended()) {
    peer = std::make_unique<Peer>(site_, std::move(channel), now);
    rota_.push_back(*peer);
    checks_due_ += 2;
  }
  unsettled_.push_back_once(*peer);
  return *peer;
}

// A peer that dies while idle would keep its link for ever. Checking two old peers for each new one
// bounds those by the living, and needs no timer.
void Connector::check_peers(Time now) {
  for (; checks_due_ != 0; --checks_due_) {
    Peer* peer = rota_.pop_front();
    if (!peer) continue;
    rota_.push_back(*peer);
    if (now - peer->stepped() < kCheckAfter) continue;
    peer->check();
    unsettled_.push_back_once(*peer);
  }
}

Time Connector::step_peers(Time now) {
  Time next = kNever;
  unsettled_.for_each([&](Peer& peer) {
    next = std::min(next, peer.step(now));
    if (peer.settled()) protocol::List<Peer>::remove(peer);
    if (peer.ended()) retire(peer, now);
  });
  return next;
}

// While closing, a peer is kept for the final counts that it may be asked for again.
void Connector::retire(Peer& peer, Time now) {
  if (peer.far_generation() != 0) {
    ended_.bury(peer.token(), peer.far_generation(), peer.reason(), now);
  }
  if (!site_.closing) peers_.erase(peer.token());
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
    unsettled_.push_back_once(peer);
    if (place == Peer::Place::kSame) return peer.answer(greeting, now);
    if (site_.closing) return short_answer(Greeting::Type::kGoodbye);
    mark<"a peer calls about a newer channel">();
    peer.give_up(transport::Fault::kBroken, "the peer has given the channel up");
    return short_answer(Greeting::Type::kWait);
  }

  if (greeting.to_generation != 0) return short_answer(Greeting::Type::kFailed);
  if (site_.closing) return short_answer(Greeting::Type::kGoodbye);
  if (!greeting.from.callable()) return short_answer(Greeting::Type::kFailed);
  if (greeting.type != Greeting::Type::kOffer) return short_answer(Greeting::Type::kWait);
  std::unique_lock lock(interface_.lock());
  Peer& peer = adopt(interface_.channel_to(greeting.from), now);
  lock.unlock();
  keep_queues(now);
  return peer.answer(greeting, now);
}

}  // namespace rebound::recovery
