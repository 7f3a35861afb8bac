#pragma once

#include <memory>
#include <unordered_map>

#include "transport/device.hpp"
#include "transport/receive_queue.hpp"

namespace rebound::transport {

class Link;

inline constexpr uint32_t kOwnReceives = 64;  // For each link, where they are not shared.

// The hardware queues that an interface's links on one rail share, for at most one epoch.
// The background thread makes and destroys it; in between, the interface's lock guards it.
class Queues final : public Breakable, public protocol::Hook<Queues> {
 public:
  // The device must be open.
  Queues(Device& device, Buffers& buffers, bool share_receives);

  Device& device() const { return device_; }
  Epoch& epoch() const { return epoch_; }
  ibv_cq* send_cq() const { return send_cq_.get(); }
  ibv_cq* receive_cq() const { return receive_cq_.get(); }
  ibv_srq* srq() const { return srq_.get(); }
  ReceiveQueue* shared_receives() const { return shared_.get(); }
  bool wants_refill() const { return shared_ && shared_->wants_refill(); }
  // Posts receives on one of its queues. Returns the pin that it lacks, if any.
  Pin* refill(ReceiveQueue& queue);
  int event_fd() const { return events_->fd; }

  // Whether doorbells may be rung and completions believed.
  bool usable() { return !epoch_.resetting() && !failure(); }
  const char* failure() const { return failure_.load(std::memory_order_relaxed); }
  [[gnu::cold]] void fail(const char* cause);
  void on_error_event(const char* event) override { fail(event); }

  // Signalled work requests are counted, so that the send CQ cannot overflow.
  bool has_completion_room() const { return signalled_ < epoch_.limits().completions / 2; }
  bool expects_send_completions() const { return signalled_ != 0; }
  void count_signalled(int64_t change) { signalled_ += change; }

  // Whether another link's receives could overflow their CQ.
  bool full() const { return links_.size() >= most_links_; }
  void add(uint32_t qp, Link& link);
  void remove(uint32_t qp, const Link& link);
  Link* find(uint32_t qp) {
    if (qp != last_qp_) {
      const auto found = links_.find(qp);
      last_link_ = found == links_.end() ? nullptr : found->second;
      last_qp_ = qp;
    }
    return last_link_;
  }

  // The next completion makes event_fd() readable.
  void arm();
  // Empties event_fd(). Needs no lock.
  void take_events();

  // Destroys the SRQ, after the last link. Its buffers stay out of use until it is drained.
  void stop_receiving() { srq_.reset(); }

  int consumed = 0;  // Receives, since they were last reposted.

 private:
  static constexpr uint32_t kNoQp = UINT32_MAX;

  Device& device_;
  Epoch& epoch_;
  std::atomic<const char*> failure_ = nullptr;
  int64_t signalled_ = 0;
  uint32_t last_qp_ = kNoQp;
  Link* last_link_ = nullptr;
  std::unordered_map<uint32_t, Link*> links_;
  size_t most_links_ = SIZE_MAX;

  CompChannel events_;
  // Two CQs: openEuler's provider mishandles one that serves both directions.
  Cq send_cq_;
  Cq receive_cq_;
  Srq srq_;
  std::unique_ptr<ReceiveQueue> shared_;
};

}  // namespace rebound::transport
