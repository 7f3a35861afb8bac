#include "model/network.hpp"

#include <algorithm>

#include "transport/signal.hpp"

namespace sim {

using rebound::protocol::Greeting;
using rebound::protocol::InterfaceAddress;
using rebound::protocol::Ip;
using rebound::recovery::Call;
using rebound::recovery::Poller;

namespace {

std::string describe(const rebound::protocol::Standing& standing) {
  constexpr std::array kHealths{"steady", "fresh", "down", "paused"};
  std::string text = format("; version %lu, heard %lu", standing.version, standing.heard);
  for (size_t near = 0; near < standing.count; ++near) {
    text += format(", %s", kHealths.at(static_cast<size_t>(standing.rails[near].health)));
    for (size_t far = 0; far < standing.failed[near].size(); ++far) {
      if (const uint64_t number = standing.failed[near][far]; number > standing.pardon)
        text += format(" (failure %lu, to %zu)", number, far);
    }
  }
  const Range& unfenced = standing.unfenced;
  return unfenced == Range{}
             ? text
             : text + format(", unfenced %lu to %lu", unfenced.begin, unfenced.end - 1);
}

std::string describe(const Greeting& greeting) {
  constexpr std::array kTypes{"offer",        "wait",    "goodbye", "failed", "stranger",
                              "incompatible", "parking", "parked",  "queued", "shut out"};
  std::string text =
      format("[%02lx>%02lx] %s, received %lu%s", greeting.from.token >> 56, greeting.to_token >> 56,
             kTypes.at(static_cast<size_t>(greeting.type)), greeting.counts.received,
             greeting.counts.refused != 0 ? ", refused" : "");
  if (greeting.offer.link != 0) text += format(", link %lu", greeting.offer.link);
  if (greeting.type == Greeting::Type::kOffer) {
    text += format(", nic%d QP %u%s", greeting.offer.end.port.gid[13], greeting.offer.end.qp,
                   greeting.offer.connected != 0 ? ", connected" : "");
  }
  return greeting.standing.count == 0 ? text : text + describe(greeting.standing);
}

// An old release is stood for by hiding the newer features, both from it and from its peers.
Greeting carry(Greeting greeting, const Host& from, const Host& to) {
  const Release release = std::min(from.release, to.release);
  if (release == Release::kMoves) return greeting;
  const bool parks = release == Release::kParks;
  SIM_REQUIRE(greeting.type <= (parks ? Greeting::Type::kShutOut : Greeting::Type::kIncompatible) &&
                  greeting.preamble.required == Greeting::kRequired,
              "an old release is sent a greeting that it cannot read");
  greeting.preamble.features = Greeting::kRequired | (parks ? Greeting::kParks : 0);
  greeting.standing = {};
  return greeting;
}

}  // namespace

// A greeting that has been sent still arrives if its caller hangs up.
struct Network::Exchange {
  Call* call;
  End from;
  End to;
  Greeting greeting;
  Greeting reply{};
};

// One interface's end. Like a socket, it acts only when the background thread polls it.
class Network::Line final : public rebound::recovery::Control {
 public:
  Line(Network& network, Poller& poller, const std::vector<Device*>& rails)
      : network_(network),
        poller_(poller),
        home_(*rails[0]),
        alone_(rails.size() == 1),
        address_{Kernel::random_number(), {home_.control_address()}, 1, {}} {
    const bool over_nic = network.options_.control_over_nic;
    if (over_nic && rails.size() > 1) address_.hosts[1] = rails[1]->gid;
    network.lines_[address_.token] = this;
    for (const Device* rail : rails)
      network.ends_[rail->control_address()] = {&process.host, over_nic ? rail : nullptr};
  }

  ~Line() override {
    network_.lines_.erase(address_.token);
    for (const Shared& exchange : unread_) network_.report(exchange, State::kLost, 10us);
  }

  const InterfaceAddress& address() const override { return address_; }
  Time step(Time) override { return kNever; }

  void serve(Answer answer) override {
    answer_ = std::move(answer);
    watch_.emplace(poller_, signal_.fd(), EPOLLIN, [this] { read(); });
  }

  std::unique_ptr<Call> call(const Ip& from, const Ip& host, uint16_t,
                             const Greeting& greeting) override {
    if (now() < process.no_descriptors_until) rebound::transport::throw_error(EMFILE, "socket");
    network_.check_final(greeting);
    network_.follow_offer(greeting, home_);
    const End to = network_.ends_.at(host);
    const End source =
        network_.source(process.host, from == Ip{} && alone_ ? home_.control_address() : from, to);
    auto call = std::make_unique<OpenCall>(process.usage);
    call->exchange = std::make_shared<Exchange>(Exchange{call.get(), source, to, greeting});
    SIM_TRACE("calls %s from %s: %s", to.name(), source.name(), describe(greeting).c_str());
    scheduler().after(network_.delay(),
                      [&network = network_, exchange = call->exchange] { network.dial(exchange); });
    return call;
  }

  void take_greeting(const Shared& exchange) {
    ++process.usage.calls_taken;
    process.usage.callers.add(1);
    unread_.push_back(exchange);
    signal_.raise();
  }

  void take_state(const Shared& exchange, State state) {
    states_.emplace_back(exchange, state);
    signal_.raise();
  }

  Process& process = *this_process();

 private:
  struct OpenCall : Call {
    explicit OpenCall(Usage& of) : usage(of) {
      ++usage.calls_made;
      usage.calls.add(1);
    }
    ~OpenCall() override {
      exchange->call = nullptr;
      --usage.calls.now;
    }

    Usage& usage;
    Shared exchange;
  };

  void read() {
    signal_.clear();
    for (const auto& [exchange, state] : std::exchange(states_, {})) {
      if (!exchange->call || exchange->call->state > state) continue;
      exchange->call->state = state;
      exchange->call->reply = exchange->reply;
      if (state == State::kAnswered)
        SIM_TRACE("is answered: %s", describe(exchange->reply).c_str());
      if (state > State::kAnswered)
        SIM_TRACE("its call is %s", state == State::kLost ? "lost" : "refused");
    }
    for (const Shared& exchange : std::exchange(unread_, {})) {
      --process.usage.callers.now;
      if (!exchange->call) mark<"sim: a greeting is read after its caller has hung up">();
      SIM_TRACE("hears from %s: %s", exchange->from.name(), describe(exchange->greeting).c_str());
      if (!process.dead) {
        const Host& caller = *exchange->from.host;
        exchange->reply =
            carry(answer_(carry(exchange->greeting, caller, process.host)), process.host, caller);
        network_.follow_offer(exchange->reply, home_);
      }
      network_.check_final(exchange->reply);
      const bool passes = !process.dead && network_.passes(*exchange);
      if (!passes) mark<"sim: a call is cut after delivery">();
      network_.report(exchange, passes ? State::kAnswered : State::kLost, network_.delay());
    }
  }

  Network& network_;
  Poller& poller_;
  const Device& home_;
  const bool alone_;  // It has one rail, and routes that lead there.
  InterfaceAddress address_;
  rebound::transport::Signal signal_;
  std::optional<Poller::Watch> watch_;
  Answer answer_;
  std::vector<Shared> unread_;
  std::vector<std::pair<Shared, State>> states_;
};

std::unique_ptr<rebound::recovery::Control> Network::open(Poller& poller,
                                                          const std::vector<Device*>& rails) {
  return std::make_unique<Line>(*this, poller, rails);
}

uint32_t Network::moves(uint64_t token, uint64_t far_token) const {
  uint32_t sum = 0;
  for (const auto& [generation, trail] : trails_) {
    if (trail.last->tokens == std::pair(token, far_token)) sum += trail.moves;
  }
  return sum;
}

Network::Line* Network::find(uint64_t token) const {
  const auto found = lines_.find(token);
  return found == lines_.end() || found->second->process.dead ? nullptr : found->second;
}

// A goodbye comes after its link's stop, and before its fence.
void Network::check_final(const Greeting& greeting) {
  if (greeting.type != Greeting::Type::kGoodbye || greeting.from_generation == 0) return;
  const uint64_t received = greeting.counts.received;
  SIM_REQUIRE(
      final_counts_.try_emplace(greeting.from_generation, received).first->second == received,
      "a frame is taken from a link that has stopped");
}

// Only an offer shows which channel a QP is for.
void Network::follow_offer(const Greeting& greeting, const Device& home) {
  if (greeting.type != Greeting::Type::kOffer) return;
  Device& device = *fabric_.devices.at(greeting.offer.end.port.gid);
  SIM_REQUIRE(&device == &home || !fabric_.gives_no_cause_to_move(),
              "a channel leaves its home without a fault");
  Qp* qp = device.life().qps.find(greeting.offer.end.qp);
  if (!qp || qp->home->process != this_process()) return;  // A reset has taken it.
  qp->tokens = {greeting.from.token, greeting.to_token};
  qp->away = &device != &home;
  Trail& trail = trails_[greeting.from_generation];
  Qp* last = std::exchange(trail.last, qp);
  if (!last || &last->device() == &device) return;
  last->successor = &device;
  ++trail.moves;
  qp->away ? mark<"sim: a channel moves to a standby port">() : mark<"sim: a channel comes home">();
}

// An address goes with its device. Without one, a call follows the routes, which heed no carrier.
Network::End Network::source(const Host& host, const Ip& address, const End& to) const {
  if (address != Ip{}) {
    const End from = ends_.at(address);
    SIM_REQUIRE(from.host == &host, "a call is made from another host's address");
    if (from.device && to.host != &host && from.device->stage == Device::Stage::kRemoved)
      rebound::transport::throw_error(EADDRNOTAVAIL, "bind");
    return from;
  }
  if (!to.device) return {&host, nullptr};
  const auto route = std::ranges::find_if(host.devices, [&](const Device* device) {
    return device->stage != Device::Stage::kRemoved && device->subnet == to.device->subnet;
  });
  return {&host, route == host.devices.end() ? host.devices.front() : *route};
}

bool Network::passes(const Exchange& exchange) const {
  if (lossy && dice().one_in(options_.call_loss_odds)) return false;
  const End& from = exchange.from;
  const End& to = exchange.to;
  if (from.host == to.host) return true;
  if (now() < std::max(from.host->control_down_until, to.host->control_down_until)) return false;
  return !to.device ||
         (from.device->port_active() && to.device->port_active() &&
          from.device->is_wired_to(*to.device) && from.device->has_path_to(*to.device));
}

// Private subnets are used again elsewhere, so the default route can lead to another machine.
bool Network::meets_stranger(const Exchange& exchange) const {
  const Device* far = exchange.to.device;
  return options_.strangers && far &&
         std::ranges::none_of(exchange.from.host->devices,
                              [&](const Device* near) { return near->is_wired_to(*far); });
}

Duration Network::delay() const {
  return dice().spread(10us, lossy && dice().one_in(options_.call_delay_odds) ? 300ms : 100us);
}

void Network::report(const Shared& exchange, State state, Duration after) {
  scheduler().after(after, [this, exchange, state] {
    Line* caller = exchange->call ? find(exchange->greeting.from.token) : nullptr;
    if (caller) caller->take_state(exchange, state);
  });
}

// A process that has taken a dead one's port does not know the token, which is a refusal too.
void Network::dial(const Shared& exchange) {
  if (!exchange->call || !find(exchange->greeting.from.token)) return;
  if (meets_stranger(*exchange)) {
    mark<"sim: a stranger refuses a call">();
    report(exchange, State::kRefused, delay());
  } else if (!passes(*exchange)) {
    if (!dice().one_in(4)) report(exchange, State::kLost, delay());
  } else if (!find(exchange->greeting.to_token)) {
    report(exchange, State::kRefused, delay());
  } else {
    report(exchange, State::kUnanswered, 0s);
    scheduler().after(delay(), [this, exchange] { deliver(exchange); });
  }
}

void Network::deliver(const Shared& exchange) {
  Line* callee = find(exchange->greeting.to_token);
  if (!callee || !passes(*exchange)) {
    return report(exchange, State::kLost, delay());
  }
  callee->take_greeting(exchange);
}

}  // namespace sim

// The product's own comes with its sockets.
std::string rebound::recovery::to_string(const protocol::Ip& host, uint16_t) {
  return "host " + std::to_string(host[14] << 8 | host[15]);
}
