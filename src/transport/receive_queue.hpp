#pragma once

#include <algorithm>

#include "transport/buffers.hpp"

namespace rebound::transport {

// Rebound's own record of a shared receive queue, or of one QP's: a reset completes nothing.
class ReceiveQueue {
 public:
  ReceiveQueue(Buffers& buffers, ibv_srq* shared, ibv_qp* own, uint32_t depth)
      : buffers_(buffers),
        shared_(shared),
        own_(own),
        depth_(depth),
        target_(std::min(depth, 2 * kBatch)) {}

  // Receives are posted in batches, which saves doorbells.
  bool wants_refill() const { return target_ - count_ >= kBatch; }
  // Posts what it can, and returns the pin that it lacks for more, if any. Throws if the queue
  // refuses. The queue starts shallow, so that a link is soon up and a quiet interface pins little,
  // and deepens with each call.
  Pin* refill(Epoch& epoch, Pins& pins);

  void complete(Buffer& buffer) {
    BufferList::remove(buffer);
    buffer.queue = nullptr;
    --count_;
    newest_completed_ = std::max(newest_completed_, buffer.number);
  }

  // A completion says that this receive has failed. That is believed only once the device has been
  // shown to work since: reclaim() what take_suspects() gave before the proof.
  void suspect(uint64_t id) {
    if (suspects_.size() < depth_) suspects_.push_back(id);
  }
  std::vector<uint64_t> take_suspects() { return std::exchange(suspects_, {}); }
  void reclaim(const std::vector<uint64_t>& ids);

  // Makes a software completion for each receive that is left. Only after the fence.
  void drain();

  // A QP that is destroyed in mid-message takes a shared receive with it. Whether so many have
  // been lost in this way that the queue should be replaced.
  bool worn_out() const;

 private:
  static constexpr uint32_t kBatch = 16;

  Buffers& buffers_;
  ibv_srq* shared_;
  ibv_qp* own_;
  uint32_t depth_;
  uint32_t target_;
  uint32_t count_ = 0;
  uint64_t posts_ = 0;
  uint64_t newest_completed_ = 0;
  BufferList posted_;
  std::vector<uint64_t> suspects_;
};

}  // namespace rebound::transport
