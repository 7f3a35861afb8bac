#pragma once

#include <cstdint>
#include <optional>

#include "protocol/greeting.hpp"

namespace rebound::protocol {

// Agrees on a channel's next link. It serves first connect and reconnect alike, whichever side
// starts: a higher link number wins, equal ones connect, and a lower one is answered with ours.
// The owner does the work that phase() names, and then reports it.
class Handshake {
 public:
  enum class Phase : uint8_t {
    kFence,    // Destroy the old QP, and prove that it has stopped.
    kCreate,   // Make a QP, once either side needs a link.
    kOffer,    // Call the peer until it offers a QP of this number.
    kConnect,  // Connect the QP to far().
    kConfirm,  // Send nothing yet: the peer's QP might drop it.
    kUp,
  };

  struct Far {
    LinkEnd end;
    Counts counts;
  };

  Phase phase() const { return phase_; }
  uint64_t link() const { return link_; }
  bool has_far() const { return has_far_; }
  const Far& far() const { return far_; }

  // Empty while there is no QP to offer. That includes the time before the fence.
  std::optional<Offer> offer() const;

  void hear(const Offer& offer, const Counts& counts);
  // The peer has stopped its links below this one.
  void catch_up(uint64_t link);
  void lose_link();
  void fenced() { phase_ = Phase::kCreate; }
  void created(const LinkEnd& end);
  void connected() { phase_ = far_connected_ ? Phase::kUp : Phase::kConfirm; }
  // A frame has come over the link, which shows that the far QP is connected.
  void confirm();

 private:
  void forget_far() { has_far_ = far_connected_ = false; }

  Phase phase_ = Phase::kCreate;
  uint64_t link_ = 1;
  LinkEnd end_{};
  Far far_{};
  bool has_far_ = false;
  bool far_connected_ = false;
};

}  // namespace rebound::protocol
