#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "recovery/backoff.hpp"
#include "transport/interface.hpp"

namespace rebound::recovery {

// Makes and destroys a rail's hardware. Verbs can block, so it holds the interface's lock
// only to publish or withdraw what it has made.
class Links {
 public:
  using LinkPtr = std::unique_ptr<transport::Link>;

  Links(transport::Interface& interface, transport::Device& device, const transport::Port& port,
        bool share_receives)
      : interface_(interface), device_(device), port_(port), share_receives_(share_receives) {}

  transport::Device& device() const { return device_; }
  const transport::Port& port() const { return port_; }

  // The shared queues, in the order of their life. build() throws if it has to be tried again.
  void build();
  void stop();
  void destroy();
  void release();  // Only after the fence, and after every link's release.

  transport::Queues* queues() const { return queues_.get(); }
  bool running() const { return running_ && queues_->usable(); }
  // Some link has not been released.
  bool in_use() const { return links_ != 0; }

  // One link, likewise, for the channel whose generation is `owner`. create() throws if it has to
  // be tried again, and NoQp if another must go first. It may have the reserved number `own`.
  LinkPtr create(uint64_t owner, std::optional<uint32_t> own);
  // Returns a number for proven(). Empty if the QP is still there.
  std::optional<uint64_t> destroy(transport::Link& link);
  void release(LinkPtr link);  // Only after the fence.

  // Ends the fence on a device that is not resetting, after destroy. Throws if it has to be tried
  // again; once `overdue`, it returns false instead.
  [[nodiscard]] bool prove_stopped(bool overdue);
  // Whether a proof has come since that destroy.
  bool proven(uint64_t destroy) const { return destroy <= proven_; }

  // Links made at one go share one look at the port. find_route() throws until it carries traffic.
  const transport::Route& find_route();
  void forget_route() { route_.reset(); }
  void forget_route_obstacle() { route_obstacle_.clear(); }
  bool lacks_route() const { return !route_obstacle_.empty(); }
  const std::string& route_obstacle() const { return route_obstacle_; }

  // Posts receives, and registers their buffers first if need be.
  transport::Pinning fill(transport::ReceiveQueue& queue);

  // A peer that has not heard of a reset may still send to the QP number that it knows. Until
  // vacate(), only that peer's own link may have the number again, while there are others.
  void reserve(uint32_t qp, uint64_t owner, Time now) { reserved_[qp] = {owner, now}; }
  void vacate(uint32_t qp, uint64_t owner);
  bool is_reserved(uint32_t qp, uint64_t owner) const;
  // At the QP limit, which any of the device's interfaces may have met. Whether it freed one.
  bool free_kept(Time now);

 private:
  static constexpr Duration kRetriesOver = 1s;  // Twice what they take by default.

  struct Reservation {
    uint64_t owner;
    Time since;
  };

  LinkPtr draw(std::optional<uint32_t> own);

  transport::Interface& interface_;
  transport::Device& device_;
  const transport::Port& port_;
  const bool share_receives_;
  bool running_ = false;
  bool survivor_ = false;  // A destroy has failed since the last proof.
  size_t links_ = 0;
  uint64_t destroys_ = 0;
  uint64_t proven_ = 0;
  std::optional<transport::Route> route_;
  std::string route_obstacle_;
  std::unique_ptr<transport::Queues> queues_;
  std::unordered_map<uint32_t, Reservation> reserved_;
  std::map<uint32_t, LinkPtr> kept_;  // Each drew a reserved number, and keeps it from the others.
};

}  // namespace rebound::recovery
