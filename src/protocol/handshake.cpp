#include "protocol/handshake.hpp"

#include "protocol/marks.hpp"

namespace rebound::protocol {

std::optional<Offer> Handshake::offer() const {
  if (phase_ < Phase::kOffer) return std::nullopt;
  return Offer{link_, end_, phase_ >= Phase::kConfirm};
}

void Handshake::hear(const Offer& offer, const Counts& counts) {
  if (offer.link < link_) return mark<"an offer for an old link is ignored">();
  catch_up(offer.link);
  // Only the first counts say where replay starts: later ones may include this link's frames.
  if (!has_far_) far_ = {offer.end, counts};
  has_far_ = true;
  if (phase_ == Phase::kOffer) phase_ = Phase::kConnect;
  if (offer.connected != 0) confirm();
}

void Handshake::catch_up(uint64_t link) {
  if (link <= link_) return;
  link_ = link;
  forget_far();
  // A QP that was never connected has carried nothing, and can take the new number.
  if (phase_ == Phase::kOffer) mark<"an unused QP takes a higher link number">();
  if (phase_ == Phase::kConnect) phase_ = Phase::kOffer;
  if (phase_ >= Phase::kConfirm) phase_ = Phase::kFence;
}

void Handshake::lose_link() {
  if (phase_ < Phase::kOffer) return;
  ++link_;
  forget_far();
  phase_ = Phase::kFence;
}

void Handshake::created(const LinkEnd& end) {
  end_ = end;
  phase_ = has_far_ ? Phase::kConnect : Phase::kOffer;
}

void Handshake::confirm() {
  if (phase_ < Phase::kConnect) return;
  far_connected_ = true;
  if (phase_ == Phase::kConfirm) phase_ = Phase::kUp;
}

}  // namespace rebound::protocol
