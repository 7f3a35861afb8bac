#pragma once

#include <memory>
#include <optional>

#include "protocol/handshake.hpp"
#include "recovery/commons.hpp"
#include "recovery/control.hpp"
#include "recovery/links.hpp"

namespace rebound::recovery {

// Somebody waits until the last copy of this is dropped.
using FenceWaiter = std::shared_ptr<void>;

class Peer;
struct Rota;     // Takes its turn to be checked.
struct Stalled;  // Waits for the interface's queues, or its port.
struct Calling;  // Has a call under way.

// What the peers of one interface share.
struct Site {
  // With this many peers, work on idle links would hold up the busy ones after a fault.
  bool crowded() const { return living > 16; }

  transport::Interface& interface;
  Links& links;
  Control& control;
  Commons& commons;
  Duration timeout;
  std::string obstacle;  // Why there are no queues.
  Agenda agenda;
  protocol::List<Peer, Stalled> stalled;
  protocol::List<Peer, Calling> calling;
  size_t living = 0;    // Peers that are not ending.
  size_t paused = 0;    // Peers that have reported an outage.
  uint64_t rounds = 0;  // Of the background thread.
  bool parks = false;   // A link has been given up for its QP, on either side.
  std::optional<Time> closing;
};

// Keeps one channel supplied with a link while it needs one, until the channel ends. The parts are
// in peer*.cpp.
class Peer final : public Agenda::Task,
                   public Turns::Claimant,
                   public protocol::Hook<Rota>,
                   public protocol::Hook<Stalled>,
                   public protocol::Hook<Calling> {
 public:
  Peer(Site& site, std::shared_ptr<transport::Channel> channel, Time now);

  // Returns when to call it again, unless it is woken first.
  Time step(Time now);
  // Whether its call has moved on since the last step.
  bool has_call_news() const { return call_->state != call_seen_; }
  // Its call is open only to show when the peer runs again.
  bool holds_call() const { return slot_.held(); }

  // Whether a greeting is for this channel, an older one or a newer one.
  enum class Place : uint8_t { kOlder, kSame, kNewer };
  Place place(const protocol::Greeting& greeting) const;
  protocol::Greeting answer(const protocol::Greeting& greeting, Time now);

  // For a fence over all the interface's links, in this order. No cause: it is not an outage.
  void stop(const std::string& cause, Time now);
  bool destroy_link();  // False if the QP is still there.
  void release_link();

  // Replaces the link, and holds `waiter` until the old one is fenced.
  void break_link(const FenceWaiter& waiter, Time now);

  // Something has changed that deserves quick tries, however long the wait for it was.
  void try_afresh(Time now);

  // If no endpoint would ever find out that the peer has died, calls it once.
  void check();

  // The channel ends as soon as its link is fenced.
  void give_up(transport::Fault fault, const std::string& cause);

  bool settled() const {
    return ended_ || ((up_ || resting_) && !checking_ && !ending_ && !site_.closing);
  }
  bool ended() const { return ended_; }
  uint64_t token() const { return channel_->far().token; }
  uint64_t generation() const { return channel_->generation(); }
  uint64_t far_generation() const { return far_generation_; }
  protocol::Greeting::Reason reason() const;
  Time stepped() const { return stepped_; }

 private:
  using Phase = protocol::Handshake::Phase;
  using Type = protocol::Greeting::Type;

  // What a greeting says about the link.
  struct Word {
    Type type = Type::kWait;
    uint64_t link = 0;
    bool connected = false;

    bool operator==(const Word&) const = default;
  };

  // peer.cpp
  void wake_by(Time time) { next_step_ = std::min(next_step_, time); }
  void read_channel(Time now);
  void count_time(Time now);
  void note_epoch(uint32_t& known, uint32_t epoch, Time now);
  void advance(Time now);
  void stumble(const std::exception& error, Time now);
  bool fence();
  void connect();
  void come_up(Time now);
  void end(Time now);
  void report_outage();
  void end_outage(bool restored, Time now);
  void forget_old_qp();

  // peer_words.cpp
  Word word() const;
  protocol::Greeting greeting() const;
  void hear(const protocol::Greeting& greeting, Time now);
  void hear_of_link(const protocol::Greeting& greeting, Time now);

  // peer_calls.cpp
  void dial(Time now);
  void dial_if_slow(Time now);
  Duration dial_patience() const;
  Duration dial_interval() const;
  Duration reply_patience() const;
  void follow_call(Time now);
  void hang_up();
  void leave(Time now);
  std::string name() const;

  // peer_turns.cpp
  void park();
  void unpark();
  void rest(Time now);
  void seek_qp(Time now);
  bool take_qp(Time now) override;
  bool yield(Time now, Time contended, const protocol::Ip* for_host) override;
  bool has_had_turn(Time now, Time contended) const;
  void on_shut_out() override { wake(); }

  Site& site_;
  const std::shared_ptr<transport::Channel> channel_;
  protocol::Handshake handshake_;
  Links::LinkPtr link_;
  std::optional<uint64_t> destroyed_;  // Its place among the destroys, once link_'s QP is gone.
  std::vector<FenceWaiter> waiters_;
  std::optional<uint32_t> old_qp_;  // The last number that the peer may have connected to.
  uint64_t far_holds_ = 0;          // The link whose far QP may still send to this side, if any.
  uint64_t far_generation_ = 0;

  bool attached_ = false;  // The channel has been given link_.
  bool up_ = false;
  bool checking_ = false;
  bool outstanding_ = false;  // The channel has work for a link.
  bool in_outage_ = false;
  bool leaving_ = false;     // The log is empty, and the peer is being told the final counts.
  bool owes_count_ = false;  // The peer may lack them.
  bool ended_ = false;
  std::optional<transport::Failure> ending_;
  std::optional<std::pair<std::string, Time>> unreported_;  // The outage's cause and start.
  uint64_t replayed_ = 0;

  // Time without progress, less that for which the peer was stopped.
  Duration waited_{};
  Duration tried_{};  // The part of that since either side last had a new epoch, for the back-off.
  bool counting_ = true;  // The time since the last step is such.
  uint32_t epoch_ = 0;
  uint32_t far_epoch_ = 0;
  Time stepped_;
  Time next_step_;
  Time up_since_;
  std::optional<uint64_t> retired_when_up_;  // Empty if nothing was outstanding then.
  Time retry_at_;
  Time left_at_;
  Time fence_began_ = kNever;
  std::string obstacle_;
  std::string local_obstacle_;  // The site's, while the channel is ending.

  std::unique_ptr<Call> call_;
  std::unique_ptr<Call> old_call_;  // Closing it takes time, so the step acts on its reply first.
  CallSlots::Slot slot_;
  Call::State call_seen_{};
  Word said_;  // Last, whether or not it arrived.
  Word told_;  // Last, and it did.
  Time dial_at_;
  Time dialed_;
  Time unreached_since_ = kNever;  // The first call that did not get through.
  Time excused_until_;             // The peer is taken to be stopped, though no call to it is open.
  int excuses_ = 0;
  size_t calls_ = 0;
  int refusals_ = 0;
  bool answering_ = false;
  bool calls_back_ = false;  // The peer has this side's offer, and will call once it has a QP.
  bool warned_ = false;

  bool far_parks_ = false;  // The peer's release knows of parking.
  bool parked_ = false;     // Neither side is known to need a link.
  bool resting_ = false;    // And the old one is gone, and the peer knows.
  bool parking_ = false;    // The link has been stopped to free its QP, which is still there.
  bool making_room_ = false;
  bool unfinished_ = false;  // The last link ended on purpose, with none of its work done.
  bool far_unfinished_ = false;
  int long_turns_ = 0;   // Such links in a row.
  int withdrawals_ = 0;  // Offers, since the last link.
  Time seeking_since_ = kNever;
  Time offered_at_;
  uint64_t since_round_ = 0;  // Of the offer, or of the link once it is up.
  Duration offer_patience_{};
  Time keep_qp_until_;
  Time ask_at_;
};

}  // namespace rebound::recovery
