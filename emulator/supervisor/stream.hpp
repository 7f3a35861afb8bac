// The fate of one RC send queue's requests when a device at either end resets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "nic/request.hpp"
#include "supervisor/fault.hpp"

namespace hns_emu {

/// Counted from the first request that the fault meets, some land at once, some land late, one is
/// cut at a random byte, and the rest are lost. Acknowledgements and receive CQEs each stop at a
/// point of their own, before or after the cut.
class Stream {
 public:
  /// Whether the QP is connected and can send. This and the constructor need its sender lock.
  static bool can_follow(const Qp& qp);
  Stream(Qp& qp, bool responder_fails, Random random);

  /// Before stage A: takes in new requests, and lands or acknowledges those that it may.
  void advance();
  /// Whether some request is being kept from memory.
  bool is_holding() const { return landed_ < held_.size(); }
  /// Whether the sender has polled every CQE that it was given.
  bool acks_were_polled() const;

  /// Just before stage A: takes in the last requests. Returns how often to call `land_late`.
  uint32_t seal();
  /// As `seal`, for doorbells that a kernel lets through to a device in reset.
  uint32_t take_late_requests();
  void land_late();

  void add_damage(Damage& damage) const;

 private:
  struct Held {
    Request request;
    /// What the far NIC took in before it acknowledged. Without it the source is read at landing.
    std::optional<std::vector<std::byte>> copy;
  };

  bool sender_is_alive() const;
  void take_requests();
  uint32_t landings_left() const;
  bool land_next(Access& sender);
  void acknowledge_landed();
  void acknowledge_held(Access& sender);
  void acknowledge_next();

  Qp& qp_;
  uint64_t connection_;
  uint16_t first_position_;
  uint32_t psn_;  // of the next request to land
  bool responder_fails_;
  Random random_;

  // The plan, in requests from the first.
  size_t prompt_end_;
  size_t cut_at_;
  size_t acks_end_;
  size_t reports_end_;

  std::deque<Held> held_;
  size_t landed_ = 0;
  size_t acked_ = 0;
  uint32_t held_receives_ = 0;  // acknowledged, not landed, and in need of a receive request
  bool ended_ = false;          // nothing more may land
  uint64_t in_flight_ = 0;
  uint64_t landed_late_ = 0;
};

}  // namespace hns_emu
