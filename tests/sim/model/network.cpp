#include "model/network.hpp"

#include "model/nic.hpp"
#include "transport/signal.hpp"

namespace sim {

using rebound::protocol::Greeting;
using rebound::protocol::InterfaceAddress;
using rebound::protocol::Ip;
using rebound::recovery::Call;
using rebound::recovery::Poller;

namespace {

std::string describe(const Greeting& greeting) {
  constexpr std::array kTypes{"offer",        "wait",    "goodbye", "failed", "stranger",
                              "incompatible", "parking", "parked",  "queued", "shut out"};
  std::string text =
      format("%s, received %lu%s", kTypes.at(static_cast<size_t>(greeting.type)),
             greeting.counts.received, greeting.counts.refused != 0 ? ", refused" : "");
  if (greeting.offer.link != 0) text += format(", link %lu", greeting.offer.link);
  if (greeting.type != Greeting::Type::kOffer) return text;
  return text + format(", QP %u%s", greeting.offer.end.qp,
                       greeting.offer.connected != 0 ? ", connected" : "");
}

// An old release is stood for by hiding the newer features, both from it and from its peers.
Greeting carry(Greeting greeting, const Host& from, const Host& to) {
  if (!from.old_release && !to.old_release) return greeting;
  SIM_REQUIRE(greeting.type <= Greeting::Type::kIncompatible && greeting.preamble.required == 1,
              "an old release is sent a greeting that it cannot read");
  greeting.preamble.features = 1;
  greeting.standing = {};
  return greeting;
}

}  // namespace

// A greeting that has been sent still arrives if its caller hangs up.
struct Network::Exchange {
  Call* call;
  const Host& from;
  const Host& to;
  Greeting greeting;
  Greeting reply{};
};

// One interface's end. Like a socket, it acts only when the background thread polls it.
class Network::Line final : public rebound::recovery::Control {
 public:
  Line(Network& network, Poller& poller)
      : network_(network),
        poller_(poller),
        address_{Kernel::random_number(), {process.host.address}, 1, {}} {
    network.lines_[address_.token] = this;
    network.hosts_[process.host.address] = &process.host;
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

  std::unique_ptr<Call> call(const Ip&, const Ip& host, uint16_t,
                             const Greeting& greeting) override {
    if (now() < process.no_descriptors_until) rebound::transport::throw_error(EMFILE, "socket");
    network_.check_final(greeting);
    auto call = std::make_unique<OpenCall>(process.usage);
    call->exchange = std::make_shared<Exchange>(
        Exchange{call.get(), process.host, *network_.hosts_.at(host), greeting});
    SIM_TRACE("calls %s: %s", call->exchange->to.name.c_str(), describe(greeting).c_str());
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
      SIM_TRACE("hears from %s: %s", exchange->from.name.c_str(),
                describe(exchange->greeting).c_str());
      if (!process.dead)
        exchange->reply = carry(answer_(carry(exchange->greeting, exchange->from, exchange->to)),
                                exchange->to, exchange->from);
      network_.check_final(exchange->reply);
      const bool passes = !process.dead && network_.passes(exchange->to, exchange->from);
      if (!passes) mark<"sim: a call is cut after delivery">();
      network_.report(exchange, passes ? State::kAnswered : State::kLost, network_.delay());
    }
  }

  Network& network_;
  Poller& poller_;
  const InterfaceAddress address_;
  rebound::transport::Signal signal_;
  std::optional<Poller::Watch> watch_;
  Answer answer_;
  std::vector<Shared> unread_;
  std::vector<std::pair<Shared, State>> states_;
};

std::unique_ptr<rebound::recovery::Control> Network::open(Poller& poller) {
  return std::make_unique<Line>(*this, poller);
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

bool Network::passes(const Host& from, const Host& to) const {
  if (lossy && dice().one_in(options_.call_loss_odds)) return false;
  const auto up = [this](const Host& host) {
    return now() >= host.control_down_until &&
           (!options_.control_over_nic || host.devices.front()->port_active());
  };
  return &from == &to || (up(from) && up(to));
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
  if (!passes(exchange->from, exchange->to)) {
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
  if (!callee || !passes(exchange->from, exchange->to)) {
    return report(exchange, State::kLost, delay());
  }
  callee->take_greeting(exchange);
}

}  // namespace sim

// The product's own comes with its sockets.
std::string rebound::recovery::to_string(const protocol::Ip& host, uint16_t) {
  return "host " + std::to_string(host[14] << 8 | host[15]);
}
