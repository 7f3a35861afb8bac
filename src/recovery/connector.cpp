#include "recovery/connector.hpp"

#include "protocol/marks.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {

using protocol::Greeting;

namespace {

// Peers that have just connected, as in a job's start-up, are not checked.
constexpr Duration kCheckAfter = 1s;
// Longer than a move takes.
constexpr Duration kAlert = 10ms;

}  // namespace

Connector::Connector(std::span<const Berth> berths, const Options& options,
                     std::unique_ptr<Control> control, Poller& poller)
    : interface_(berths.front().device, berths.front().port, options.layout, options.timeout),
      control_(std::move(control)),
      poller_(poller),
      site_{interface_, *control_, options.timeout, options.failback_delay} {
  Owner& self = *this;
  for (const Berth& berth : berths) {
    const Rail::Options rail{options.timeout, options.failback_delay, options.share_receives,
                             site_.rails.empty(), berths.size() > 1};
    site_.rails.emplace_back(self, interface_, berth, rail, poller);
    max_segments_ = std::min(max_segments_, berth.device.info().max_segments);
    max_transfer_ = std::min(max_transfer_, berth.port.max_transfer);
  }
}

std::shared_future<void> Connector::close() {
  close_requested_ = true;
  interface_.device().alarm().raise();
  return linger_future_;
}

void Connector::start() {
  for (Rail& rail : site_.rails) rail.commons().rails.push_back(rail);
  control_->serve([this](const Greeting& greeting) { return answer(greeting, poller_.now()); });
}

Time Connector::step(Time now) {
  if (close_requested_ && !site_.closing) {
    site_.closing = now;
    for (const auto& [token, peer] : peers_) peer->wake();
  }
  take_notices(now);
  Time next = std::min(control_->step(now), step_rails(now));
  next = std::min(next, attendant_.step(now));
  take_notices(now);
  check_peers(now);
  next = std::min(next, step_peers(now));

  const bool lingers = site_.living != 0 || site_.agenda.has_ready();
  const bool closes = site_.closing && !lingers && !std::exchange(lingered_, true);
  for (Rail& rail : site_.rails) {
    if (closes) rail.close(now);
  }
  next = std::min(next, step_rails(now));
  for (Rail& rail : site_.rails) rail.links().forget_route();
  if (closes) linger_promise_.set_value();

  bool busy = site_.paused != 0 || site_.agenda.has_ready();
  site_.calling.for_each([&](const Peer& peer) { busy = busy || !peer.holds_call(); });
  interface_.want_cpu(busy || now < alert_until_);
  if (now < alert_until_) next = std::min(next, alert_until_);
  return attendant_.has_event() ? now : std::min(next, site_.agenda.next(now));
}

// A move sleeps several times, in verbs and for the peer. If the program spins on the same core,
// the thread would each time wait for the scheduler's next tick.
void Connector::expect_move(Time now) {
  if (site_.rails.size() == 1) return;
  alert_until_ = now + kAlert;
  interface_.want_cpu(true);
}

Time Connector::step_rails(Time now) {
  Time next = kNever;
  for (Rail& rail : site_.rails) next = std::min(next, rail.step(now));
  return next;
}

bool Connector::finished() const {
  return disowned_ && lingered_ && std::ranges::none_of(site_.rails, &Rail::has_queues) &&
         !site_.agenda.has_ready();
}

void Connector::stop_links(Rail& rail, const std::string& cause, Time now) {
  for (const auto& [token, peer] : peers_) {
    peer->stop(rail, cause, now);
    if (!peer->settled()) peer->wake();
  }
}

bool Connector::destroy_links(Rail& rail) {
  bool all = true;
  for (const auto& [token, peer] : peers_) all = peer->destroy_links(rail) && all;
  return all;
}

void Connector::release_links(Rail& rail, bool proven) {
  const Time now = poller_.now();
  for (const auto& [token, peer] : peers_) peer->release_links(rail, proven, now);
}

// With one rail, only a pause changes anything for a channel that is settled.
void Connector::on_health(protocol::Health before, protocol::Health after, Time now) {
  constexpr auto kPaused = protocol::Health::kPaused;
  if (site_.rails.size() == 1 && before != kPaused && after != kPaused) return;
  expect_move(now);
  for (const auto& [token, peer] : peers_) {
    peer->try_afresh(now);
    peer->wake();
  }
}

bool Connector::has_told_peers() const {
  return std::ranges::all_of(peers_,
                             [](const auto& peer) { return peer.second->has_told_pause(); });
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

// A port or an address has changed, so whatever has been failing is tried again at once.
void Connector::on_news(Time now) {
  expect_move(now);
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
  Time next = kNever;
  for (const Rail& rail : site_.rails) next = std::min(next, rail.commons().step(now));
  return next;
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
  for (Rail& rail : site_.rails) rail.assess(now);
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
    expect_move(now);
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
  if (greeting.type == Greeting::Type::kShutOut)
    site_.home().commons().turns.plead(greeting.from.hosts[0]);
  if (greeting.type != Greeting::Type::kOffer) return short_answer(Greeting::Type::kWait);
  std::unique_lock lock(interface_.lock());
  Peer& peer = adopt(interface_.channel_to(greeting.from), now);
  lock.unlock();
  return peer.answer(greeting, now);
}

}  // namespace rebound::recovery
