#pragma once

#include <optional>
#include <span>
#include <stdexcept>

#include "protocol/greeting.hpp"
#include "transport/lock.hpp"
#include "transport/port.hpp"
#include "transport/queues.hpp"

namespace rebound::transport {

class Channel;

// A link cannot be made until another has gone.
struct NoQp : std::runtime_error {
  using runtime_error::runtime_error;
};

// This side of one connected QP pair. The background thread makes, connects and destroys it
// without the interface's lock, as those calls can block; everything else is under the lock.
class Link final : public Breakable {
 public:
  Link(Queues& queues, Buffers& buffers, Lock& lock, const Route& route);

  const protocol::LinkEnd& end() const { return end_; }
  void connect(const protocol::LinkEnd& far, uint64_t number);
  // Zero until it is connected.
  uint64_t number() const { return number_; }
  Queues& queues() const { return queues_; }
  // The pins of its device.
  Pins& pins() const { return pins_; }
  // It is connected to itself.
  bool looped() const { return looped_; }
  uint32_t far_epoch() const { return far_epoch_; }

  // Makes the hardware return the receive that it may be filling.
  void flush();
  // False if the QP is still there.
  [[nodiscard]] bool destroy();
  // Returns the slots of whatever never completed. Only after the fence.
  void drain();

  ReceiveQueue& receives() { return own_receives_ ? *own_receives_ : *queues_.shared_receives(); }
  ReceiveQueue* own_receives() { return own_receives_ ? &*own_receives_ : nullptr; }

  // The channel that it carries, from connect until it stops.
  Channel* channel() const { return stopped_ ? nullptr : channel_; }
  void carry(Channel& channel) { channel_ = &channel; }
  void stop() { stopped_ = true; }
  // Likewise, but also after it has stopped, until it is set aside.
  Channel* last_channel() const { return channel_; }
  void set_aside() { channel_ = nullptr; }
  void on_error_event(const char* event) override;

  bool fits_inline(size_t length) const { return length <= inline_bytes_; }
  bool can_post(size_t requests = 1) const {
    return posted_ - completed_ + requests <= depth_ && queues_.has_completion_room() &&
           queues_.usable();
  }

  // Work requests are known by a ticket: their place in the send queue's history.
  uint64_t last_ticket() const { return posted_; }

  // Makes the next work request, after can_post(). Only the fields that all opcodes have are set.
  // A completion frees the slots before it too, so few are asked for.
  void prepare(ibv_send_wr& request, ibv_wr_opcode opcode, std::span<ibv_sge> segments,
               unsigned flags) {
    request.wr_id = ++posted_;
    if ((flags & IBV_SEND_SIGNALED) != 0 || posted_ >= signal_at_) [[unlikely]] {
      flags |= IBV_SEND_SIGNALED;
      signal_at_ = posted_ + depth_ / 4;
      ++signalled_;
      queues_.count_signalled(1);
    }
    request.next = nullptr;
    request.sg_list = segments.data();
    request.num_sge = static_cast<int>(segments.size());
    request.opcode = opcode;
    request.send_flags = flags;
  }
  // Posts what has been prepared, with one doorbell.
  [[nodiscard]] bool post(ibv_send_wr& first) {
    ibv_send_wr* refused;
    return ibv_post_send(qp_.get(), &first, &refused) == 0;
  }

  void complete(uint64_t ticket) {
    completed_ = ticket;
    --signalled_;
    queues_.count_signalled(-1);
  }

 private:
  Queues& queues_;
  Pins& pins_;
  Lock& lock_;
  Qp qp_;
  Channel* channel_ = nullptr;
  bool stopped_ = false;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  int64_t signalled_ = 0;
  uint32_t depth_;
  uint32_t inline_bytes_;
  uint64_t signal_at_ = depth_ / 4;
  uint64_t number_ = 0;
  uint32_t far_epoch_ = 0;
  bool looped_ = false;
  Route route_;
  protocol::LinkEnd end_{};
  std::optional<ReceiveQueue> own_receives_;
};

}  // namespace rebound::transport
