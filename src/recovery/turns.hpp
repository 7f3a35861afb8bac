#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "protocol/address.hpp"
#include "protocol/list.hpp"
#include "recovery/backoff.hpp"

namespace rebound::recovery {

// Shares a device's QPs among a process's channels. It does nothing until one cannot be had: then
// channels queue, oldest first, and those that have a QP are asked to give it up.
class Turns {
 public:
  // One that takes up an offer ends a wait on two hosts, but others must not starve behind such.
  static constexpr Duration kHeadStart = 1s;
  // How long a QP is left for another process to find.
  static constexpr Duration kStandBack = 16ms;

  class Claimant;

 private:
  using Queue = std::multimap<Time, Claimant*>;
  enum class State : uint8_t { kNone, kWaiting, kOffering, kLinked, kYielding };

 public:
  class Claimant : public protocol::Hook<Turns> {
   public:
    // Makes a QP. Throws NoQp at the limit. False if something else is in the way.
    virtual bool take_qp(Time now) = 0;
    // Starts to give its QP up, if it is idle or has had a turn since `contended`. With `for_host`,
    // only if that frees a QP there.
    virtual bool yield(Time now, Time contended, const protocol::Ip* for_host) = 0;
    // Only another process can free a QP for it.
    virtual void on_shut_out() = 0;

    bool waiting() const { return state_ == State::kWaiting; }

   protected:
    explicit Claimant(Turns& turns) : turns_(&turns) {}
    ~Claimant() { turns_->leave(*this); }

    Turns& turns() const { return *turns_; }
    // Its next QP is to be on another device.
    void queue_at(Turns& turns) { std::exchange(turns_, &turns)->leave(*this); }

   private:
    friend Turns;

    Turns* turns_;
    State state_ = State::kNone;
    bool answering_ = false;
    Queue::iterator place_;
  };

  // Calls take_qp() now or later. `answering`: the far side holds a QP for it.
  void ask(Claimant& claimant, Time since, bool answering, Time now);
  void linked(Claimant& claimant, Time now);
  // It has no QP any more, or wants none.
  void leave(Claimant& claimant);

  // A QP may have come free.
  void retry() { retry_.reset(); }
  // A process on that host has no QP, and only others can free one.
  void plead(const protocol::Ip& host) { plea_ = host; }
  void stand_back(Time now) { stand_back_until_ = now + kStandBack; }

  // It has no QP, or those that it has get it nowhere.
  bool shut_out() const { return refused_ && (held() == 0 || stuck_); }
  size_t waiters() const { return count(State::kWaiting); }
  const std::string& obstacle() const { return obstacle_; }

  // Returns when to call it again at the latest.
  Time step(Time now);

 private:
  size_t& count(State state) { return counts_[static_cast<size_t>(state)]; }
  size_t count(State state) const { return counts_[static_cast<size_t>(state)]; }
  size_t held() const {
    return count(State::kOffering) + count(State::kLinked) + count(State::kYielding);
  }
  Queue& queue(bool answering) { return answering ? answerers_ : callers_; }
  void move(Claimant& claimant, State state);
  bool give(Claimant& claimant, Time now);
  Claimant* next();
  bool evict(size_t wanted, Time now, Time contended, const protocol::Ip* for_host);
  bool hear_plea(Time now);

  Queue answerers_;
  Queue callers_;
  protocol::List<Claimant, Turns> holders_;  // Less those that are yielding.
  std::array<size_t, 5> counts_{};
  size_t most_offers_ = SIZE_MAX;
  bool refused_ = false;  // The last try met the limit.
  bool stuck_ = false;    // Channels have queued for long, and no link has come up.
  Time refused_at_;
  Time contended_;
  Time last_link_;
  Backoff retry_;
  Time stand_back_until_;
  std::optional<protocol::Ip> plea_;
  Time next_plea_;
  std::string obstacle_;
};

}  // namespace rebound::recovery
