#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>

#include "protocol/handshake.hpp"
#include "protocol/pairing.hpp"
#include "recovery/control.hpp"
#include "recovery/lease.hpp"

namespace rebound::recovery {

class Peer;
struct Rota;     // Takes its turn to be checked.
struct Calling;  // Has a call under way.

// What the peers of one interface share.
struct Site {
  // With this many peers, work on idle links would hold up the busy ones after a fault.
  bool crowded() const { return living > 16; }
  Rail& home() { return rails.front(); }

  transport::Interface& interface;
  Control& control;
  Duration timeout;
  Duration failback_delay;
  std::deque<Rail> rails;
  Agenda agenda;
  protocol::List<Peer, Calling> calling;
  size_t living = 0;    // Peers that are not ending.
  size_t paused = 0;    // Peers that have reported an outage.
  uint64_t rounds = 0;  // Of the background thread.
  bool parks = false;   // A link has been given up for its QP, on either side.
  std::optional<Time> closing;
};

// Keeps one channel supplied with a link while it needs one, until the channel ends. The parts are
// in peer*.cpp.
class Peer final : public Stallable,
                   public Turns::Claimant,
                   public protocol::Hook<Rota>,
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

  // For a fence over all of a rail's links, in this order. No cause: it is not an outage.
  void stop(Rail& rail, const std::string& cause, Time now);
  bool destroy_links(Rail& rail);  // False if a QP is still there.
  void release_links(Rail& rail, bool proven, Time now);

  // Replaces the link, and holds `waiter` until every old one is fenced.
  void break_link(const FenceWaiter& waiter, Time now);

  // Something has changed that deserves quick tries, however long the wait for it was.
  void try_afresh(Time now);

  // If no endpoint would ever find out that the peer has died, calls it once.
  void check();

  // The channel ends as soon as its link is fenced.
  void give_up(transport::Fault fault, const std::string& cause);

  bool settled() const {
    return ended_ || ((up_ || resting_) && !checking_ && !ending_ && !site_.closing &&
                      set_aside_.empty() && !has_business());
  }
  bool has_told_pause();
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
    uint64_t version = 0;  // Of the standing.

    bool operator==(const Word&) const = default;
  };

  // peer.cpp
  void wake_by(Time time) { next_step_ = std::min(next_step_, time); }
  void read_channel(Time now);
  void count_time(Time now);
  void note_epoch(uint32_t& known, uint32_t epoch, Time now);
  void advance(Time now);
  void stumble(const std::exception& error, Time now);
  void stop(const std::string& cause, Time now);
  void await_rail(Time now);
  bool connect(Time now);
  void come_up(Time now);
  void end(Time now);
  void report_outage();
  void end_outage(bool restored, Time now);
  void note_local_obstacles();
  bool owes_news() const {
    return !ending_ && !leaving_ && pairing_.owes_news(up_ && linked_.pair != protocol::Pair{});
  }
  // Something calls for greetings, whatever the state of the link.
  bool has_business() const { return owes_news() || (up_ && awaits_far_fence_); }

  // peer_fences.cpp
  template <class Visit>
  void for_each_lease(Visit visit);
  bool fence();
  void fence_set_aside(Time now);
  bool fence(Lease& lease);
  bool destroy(Lease& lease);
  void release(Lease& lease, bool proven, Time now);
  void forget_released();
  bool far_unfenced(uint64_t link) const { return pairing_.far_unfenced().contains(link); }
  bool far_may_send(uint64_t link) const;
  void forget_old_qps();
  std::optional<uint32_t> reusable_qp() const;

  // peer_moves.cpp
  size_t near_rail() const;
  bool paused() const;
  void update_standing();
  void hear_standing(const protocol::Standing& standing);
  void judge_pairs(Time now);
  void choose_rail(Time now);
  void set_aside(Time now);
  void use(Rail& rail);
  void leave_spare(Time now);
  void note_link_on(Rail* rail);

  // peer_words.cpp
  Word word() const;
  Word word_of_link() const;
  protocol::Greeting greeting();
  void note_told(const Word& word);
  void hear(const protocol::Greeting& greeting, Time now);
  void hear_of_link(const protocol::Greeting& greeting, Time now);

  // peer_calls.cpp
  void dial(Time now);
  protocol::Ip far_host(size_t rail) const;
  bool is_peers_address(size_t rail) const;
  protocol::Pair call_route() const;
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
  Rail* rail_;  // Of the link, or of the next one.
  std::optional<Lease> lease_;
  std::list<Lease> set_aside_;  // The next link has not waited for their fences.
  Time fence_at_;               // For those.
  std::vector<OldQp> old_qps_;
  uint64_t far_holds_ = 0;  // The last link, until the peer says that its end has stopped.
  uint64_t far_generation_ = 0;

  protocol::Pairing pairing_;
  protocol::Pair wanted_;
  struct {
    protocol::Pair pair;
    uint64_t link = 0;
  } linked_;             // The last that this side connected, or tried to.
  Probation probation_;  // Of the pairs that have failed.
  uint64_t judged_failure_ = 0;
  Rail* away_on_ = nullptr;
  bool awaits_far_fence_ = false;

  bool attached_ = false;  // The channel has been given the link.
  bool up_ = false;
  bool checking_ = false;
  bool outstanding_ = false;  // The channel has work for a link.
  bool in_outage_ = false;
  bool leaving_ = false;     // The log is empty, and the peer is being told the final counts.
  bool owes_count_ = false;  // The peer may lack them.
  bool ended_ = false;
  std::optional<transport::Failure> ending_;
  std::optional<std::pair<std::string, Time>> unreported_;  // The outage's cause and start.
  const Rail* failed_on_ = nullptr;
  uint64_t replayed_ = 0;

  // Time without progress, less that for which the peer was stopped.
  Duration waited_{};
  Duration tried_{};  // The part of that since either side last had a new epoch, for the back-off.
  bool counting_ = true;  // The time since the last step is such.
  bool trying_ = true;    // It is, or else it still calls for a back-off.
  std::array<uint32_t, protocol::kMaxRails> epochs_{};
  std::array<uint32_t, protocol::kMaxRails> far_epochs_{};
  Time stepped_;
  Time next_step_;
  Time up_since_;
  std::optional<uint64_t> retired_when_up_;  // Empty if nothing was outstanding then.
  Time retry_at_;
  Time left_at_;
  std::string obstacle_;
  std::string local_obstacle_;  // The rails', while the channel is ending.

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
  size_t lost_calls_ = 0;
  protocol::Pair called_;
  std::optional<protocol::Pair> answered_;  // The last call, if it was.
  uint32_t answering_rails_ = 1;  // A bit for each far rail that is known to be the peer's.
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
