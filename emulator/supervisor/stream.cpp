#include "supervisor/stream.hpp"

#include "nic/fabric.hpp"
#include "nic/requester.hpp"
#include "nic/responder.hpp"

namespace hns_emu {
namespace {

constexpr size_t kNoEnd = SIZE_MAX;

/// Often none or one, which suits request and reply; sometimes enough for a deep pipeline.
size_t draw_count(Random& random) {
  return random.below(random.one_in(4) ? 12 : 3);
}

}  // namespace

bool Stream::can_follow(const Qp& qp) {
  const Stage stage = stage_of(qp);
  return qp.state == IBV_QPS_RTS && !qp.is_datagram && stage >= Stage::kUp && stage != Stage::kGone;
}

Stream::Stream(Qp& qp, bool responder_fails, Random random)
    : qp_(qp),
      connection_(qp.connection),
      first_position_(qp.send_next),
      psn_(qp.send_psn),
      responder_fails_(responder_fails),
      random_(random),
      prompt_end_(draw_count(random_)),
      cut_at_(prompt_end_ + draw_count(random_)),
      acks_end_(random_.one_in(3) ? random_.below(cut_at_ + 3) : kNoEnd),
      reports_end_(responder_fails_ && random_.one_in(2) ? random_.below(cut_at_ + 1) : kNoEnd) {}

bool Stream::sender_is_alive() const {
  return qp_.connection == connection_ && qp_.state == IBV_QPS_RTS;
}

void Stream::take_requests() {
  while (sender_is_alive()) {
    const auto position = static_cast<uint16_t>(first_position_ + held_.size());
    Request request{};
    if (position == qp_.send_head || !fetch_request(qp_, position, request)) return;
    held_.push_back({request});
  }
}

void Stream::advance() {
  Access sender(qp_, qp_.sender);
  take_requests();
  while (landed_ < prompt_end_ && land_next(sender)) {
  }
  acknowledge_landed();
  if (landed_ == prompt_end_ && responder_fails_) acknowledge_held(sender);
}

bool Stream::acks_were_polled() const {
  const Access sender(qp_, qp_.sender);
  return acked_ <= landed_ || !sender_is_alive() || is_drained(fabric().cqs[qp_.send_cq]);
}

uint32_t Stream::seal() {
  const Access sender(qp_, qp_.sender);
  take_requests();
  in_flight_ = held_.size() - std::min({landed_, acked_, reports_end_});
  return landings_left();
}

uint32_t Stream::take_late_requests() {
  const Access sender(qp_, qp_.sender);
  // The ring of a QP that was destroyed in vain has been freed.
  if (qp_.life != Life::kLive || stage_of(qp_) < Stage::kDown) return 0;
  const uint32_t planned = landings_left();
  take_requests();
  return landings_left() - planned;
}

uint32_t Stream::landings_left() const {
  const size_t end = std::min(held_.size(), cut_at_ + 1);
  return static_cast<uint32_t>(end - std::min(end, landed_));
}

void Stream::land_late() {
  Access sender(qp_, qp_.sender);
  if (land_next(sender)) {
    ++landed_late_;
    acknowledge_landed();
  }
}

/// Returns whether the whole of the next request has landed.
bool Stream::land_next(Access& sender) {
  if (ended_ || !is_holding()) return false;
  const auto& [request, copy] = held_[landed_];
  Buffer local(qp_.owner.pid);
  if (copy) {
    local.assign(copy->data(), copy->size());
  } else if (!sender_is_alive() || resolve_local(sender, request, local) != Status::kSuccess) {
    ended_ = true;
    return false;
  }

  Delivery delivery{.until = Stage::kResetDone, .report = landed_ < reports_end_};
  if (landed_ == cut_at_) delivery.cut = random_.below(std::max(request.length, 1U));
  const Reply::Kind reply = respond(request, psn_, local, delivery).kind;
  if (reply != Reply::Kind::kAck) {
    if (reply == Reply::Kind::kCut && delivery.cut > 0) ++landed_late_;
    ended_ = reply != Reply::Kind::kNotReady;
    return false;
  }
  psn_ = psn_after(psn_, request);
  ++landed_;
  return true;
}

void Stream::acknowledge_landed() {
  while (acked_ < std::min(landed_, acks_end_) && sender_is_alive() &&
         stage_of(qp_) < Stage::kResetting) {
    acknowledge_next();
  }
}

/// The lie at the heart of a reset: the far NIC acknowledges what its host does not have.
void Stream::acknowledge_held(Access& sender) {
  while (acked_ >= landed_ && acked_ < std::min(held_.size(), acks_end_) && sender_is_alive()) {
    auto& [request, copy] = held_[acked_];
    Buffer local(qp_.owner.pid);
    if (request.fetches() || resolve_local(sender, request, local) != Status::kSuccess ||
        !would_acknowledge(request, psn_, held_receives_)) {
      return;
    }
    if (acked_ <= cut_at_) {
      copy.emplace(local.size());
      if (!hns_emu::copy(local, Buffer(copy->data(), copy->size()))) return copy.reset();
    }
    if (request.needs_receive()) ++held_receives_;
    acknowledge_next();
  }
}

void Stream::acknowledge_next() {
  acknowledge(qp_, held_[acked_++].request);
  // That stopped the retry timer, which a sender on a healthy device needs for what is left.
  fabric().waiting_qps.add(slot_of(qp_));
}

void Stream::add_damage(Damage& damage) const {
  damage.in_flight += in_flight_;
  damage.acked_lost += acked_ - std::min(acked_, landed_);
  damage.landed_late += landed_late_;
}

}  // namespace hns_emu
