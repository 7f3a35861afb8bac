#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "recovery/backoff.hpp"
#include "transport/interface.hpp"

namespace rebound::recovery {

// Makes and destroys an interface's hardware. Verbs can block, so it holds the interface's lock
// only to publish or withdraw what it has made.
class Links {
 public:
  using LinkPtr = std::unique_ptr<transport::Link>;

  Links(transport::Interface& interface, bool share_receives)
      : interface_(interface), share_receives_(share_receives) {}

  // The shared queues, in the order of their life. build() throws if it has to be tried again.
  void build(transport::Epoch& epoch);
  void stop();
  void destroy();
  void release();  // Only after the fence, and after every link's release.

  transport::Queues* queues() const { return queues_.get(); }
  bool running() const { return running_ && queues_->usable(); }

  // One link, likewise, for the channel whose generation is `owner`. create() throws if it has to
  // be tried again, and NoQp if another must go first.
  LinkPtr create(uint64_t owner, Time now);
  // Returns a number for proven(). Empty if the QP is still there.
  std::optional<uint64_t> destroy(transport::Link& link);
  void release(LinkPtr link);  // Only after the fence.

  // Ends the fence on a device that is not resetting, after destroy. Throws if it has to be tried
  // again; once `overdue`, it makes do without proof.
  void prove_stopped(bool overdue);
  // Whether a proof has come since that destroy.
  bool proven(uint64_t destroy) const { return destroy <= proven_; }

  // Links made at one go share one look at the port. find_route() throws until it carries traffic.
  const transport::Route& find_route();
  void forget_route() { route_.reset(); }
  bool lacks_route() const { return !route_obstacle_.empty(); }
  const std::string& route_obstacle() const { return route_obstacle_; }

  // Posts receives, and registers their buffers first if need be.
  transport::Pinning fill(transport::ReceiveQueue& queue);

  // A peer that has not heard of a reset may still send to the QP number that it knows. Until
  // vacate(), only that peer's own link may have the number again, while there are others.
  void reserve(uint32_t qp, uint64_t owner, Time now) { reserved_[qp] = {owner, now}; }
  void vacate(uint32_t qp, uint64_t owner);

 private:
  static constexpr Duration kRetriesOver = 1s;  // Twice what they take by default.

  struct Reservation {
    uint64_t owner;
    Time since;
  };

  LinkPtr draw(uint64_t owner);
  LinkPtr take_kept(Time now);

  transport::Interface& interface_;
  const bool share_receives_;
  bool running_ = false;
  bool survivor_ = false;  // A destroy has failed since the last proof.
  uint64_t destroys_ = 0;
  uint64_t proven_ = 0;
  std::optional<transport::Route> route_;
  std::string route_obstacle_;
  std::unique_ptr<transport::Queues> queues_;
  std::unordered_map<uint32_t, Reservation> reserved_;
  std::map<uint64_t, LinkPtr> kept_;  // Drew a reserved number: kept for its owner.
};

}  // namespace rebound::recovery
