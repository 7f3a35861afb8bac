#pragma once

#include <memory>
#include <optional>

#include "protocol/handshake.hpp"
#include "recovery/control.hpp"
#include "recovery/links.hpp"
#include "recovery/outage.hpp"

namespace rebound::recovery {

// Somebody waits until the last copy of this is dropped.
using FenceWaiter = std::shared_ptr<void>;

// What the peers of one interface share.
struct Site {
  transport::Interface& interface;
  Links& links;
  Control& control;
  Outage& outage;
  Duration timeout;
  std::string obstacle;  // Why there are no queues.
  size_t dialing = 0;
  bool closing = false;
};

struct Rota;  // Takes its turn to be checked.

// Keeps one channel supplied with a link, until the channel ends. It is in peer.cpp, and its calls
// are in peer_calls.cpp. Its own hook lists it while it has anything to do.
class Peer : public protocol::Hook<Peer>, public protocol::Hook<Rota> {
 public:
  Peer(Site& site, std::shared_ptr<transport::Channel> channel, Time now)
      : site_(site), channel_(std::move(channel)), stepped_(now) {}
  ~Peer() { hang_up(); }

  // Returns when to call it again at the latest.
  Time step(Time now);

  // Whether a greeting is for this channel, an older one or a newer one.
  enum class Place : uint8_t { kOlder, kSame, kNewer };
  Place place(const protocol::Greeting& greeting) const;
  protocol::Greeting answer(const protocol::Greeting& greeting, Time now);

  // For a fence over all the interface's links, in this order. No cause: it is not an outage.
  void stop(const std::string& cause, Time now);
  void destroy_link();
  void release_link();

  // Replaces the link, and holds `waiter` until the old one is fenced.
  void break_link(const FenceWaiter& waiter, Time now);

  // Something has changed that deserves quick tries, however long the wait for it was.
  void try_afresh(Time now);

  // If no endpoint would ever find out that the peer has died, calls it once.
  void check();

  // The channel ends as soon as its link is fenced.
  void give_up(transport::Fault fault, const std::string& cause);

  bool settled() const { return ended_ || (up_ && !checking_ && !ending_ && !site_.closing); }
  bool ended() const { return ended_; }
  bool ending() const { return ending_.has_value(); }
  uint64_t token() const { return channel_->far().token; }
  uint64_t generation() const { return channel_->generation(); }
  uint64_t far_generation() const { return far_generation_; }
  protocol::Greeting::Reason reason() const;
  Time stepped() const { return stepped_; }

 private:
  using Phase = protocol::Handshake::Phase;

  // peer.cpp
  void read_channel(Time now);
  void count_time(Time now);
  void note_epoch(uint32_t& known, uint32_t epoch, Time now);
  void advance(Time now);
  bool fence();
  void connect();
  void come_up(Time now);
  void end(Time now);
  void end_outage(bool restored, Time now);
  void forget_old_qp();

  // peer_calls.cpp
  protocol::Greeting greeting() const;
  void hear(const protocol::Greeting& greeting, Time now);
  void dial(Time now);
  void follow_call(Time now);
  void hang_up();
  void leave(Time now);
  std::string name() const;

  Site& site_;
  const std::shared_ptr<transport::Channel> channel_;
  protocol::Handshake handshake_;
  Links::LinkPtr link_;
  std::vector<FenceWaiter> waiters_;
  std::optional<uint32_t> old_qp_;  // The last number that the peer may have connected to.
  uint64_t far_generation_ = 0;

  bool attached_ = false;  // The channel has been given link_.
  bool up_ = false;
  bool checking_ = false;
  bool outstanding_ = false;  // The channel has operations under way.
  bool in_outage_ = false;
  bool leaving_ = false;     // The log is empty, and the peer is being told the final counts.
  bool owes_count_ = false;  // The peer may lack them.
  bool ended_ = false;
  std::optional<transport::Failure> ending_;
  uint64_t replayed_ = 0;

  // Time without progress, less that for which the peer was stopped.
  Duration waited_{};
  Duration tried_{};  // The part of that since either side last had a new epoch, for the back-off.
  uint32_t epoch_ = 0;
  uint32_t far_epoch_ = 0;
  Time stepped_;
  Time up_since_;
  std::optional<uint64_t> retired_when_up_;  // Empty if nothing was outstanding then.
  Time retry_at_;
  Time left_at_;
  Time fence_began_ = kNever;
  std::string obstacle_;
  std::string local_obstacle_;  // The site's, while it lasts or the channel is ending.

  std::unique_ptr<Call> call_;
  Time dial_at_;
  Time dialed_;
  size_t calls_ = 0;
  int refusals_ = 0;
  bool counted_ = false;  // In Site::dialing.
  bool warned_ = false;
};

}  // namespace rebound::recovery
