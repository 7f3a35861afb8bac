// What a channel does when its link breaks, comes back, or is given up.
#include "protocol/marks.hpp"
#include "transport/send.hpp"

namespace rebound::transport {

using protocol::Entry;

namespace {

// The others are what any outage causes.
bool blames_request(ibv_wc_status status) {
  return status != IBV_WC_WR_FLUSH_ERR && status != IBV_WC_RETRY_EXC_ERR &&
         status != IBV_WC_RNR_RETRY_EXC_ERR && status != IBV_WC_RESP_TIMEOUT_ERR &&
         status != IBV_WC_FATAL_ERR;
}

}  // namespace

void Channel::break_link(std::string_view cause) {
  if (!link_) return;
  std::exchange(link_, nullptr)->stop();
  confirmed_ = false;
  key_needed_ = key_asked_ = key_owed_ = receipted_ = 0;
  grants_ = {};
  silence_.restart();
  break_cause_ = cause;
  interface_.notice(*this);
}

void Channel::abandon(Fault fault, std::string_view cause) {
  break_link(cause);
  if (failure_.fault == Fault::kNone) failure_ = {fault, std::string(cause)};
  interface_.notice(*this);
}

// A reset can draw any error, so a request is blamed only when it fails again on healthy devices.
// The link may have stopped already: an event or a flushed receive often tells of the error first.
void Channel::on_send_error(const Link& link, ibv_wc_status status, uint64_t ticket) {
  const std::array<uint64_t, 3> scene{link.end().epoch, link.far_epoch(), log_.retired()};
  const std::string cause = std::string("a send failed: ") + ibv_wc_status_str(status);
  break_link(cause);
  if (status == IBV_WC_RETRY_EXC_ERR) lost_link_ = link.number();
  if (!blames_request(status)) return;
  strikes_ = std::exchange(strike_scene_, scene) == scene ? strikes_ + 1 : 1;

  Transfer* culprit = held_.front();
  while (culprit && culprit->ticket < ticket) culprit = held_.after(*culprit);
  if (culprit && culprit->first_ticket <= ticket) {
    // Next time the region's owner is asked, and says whether it still exists.
    culprit->key.epoch = 0;
    if (strikes_ < kStrikes) return mark<"a rejected transfer is tried again">();
    mark<"a transfer is rejected for the last time">();
    fail_from(*culprit, {Fault::kRefused, cause});
  } else if (strikes_ >= kStrikes) {
    abandon(Fault::kBroken, cause);
  }
}

void Channel::set_aside(Link& link) {
  link.set_aside();
  if (link.number() != 0) unfenced_.push_back(link.number());
  stranded_.splice(held_);
}

// These completions return slots and leave the operations in doubt. The program never sees them.
void Channel::drain(uint64_t link) {
  for (const TransferList* transfers : {&held_, &stranded_}) {
    transfers->for_each([&](Transfer& transfer) {
      if (transfer.carried_by != link) return;
      mark<"a transfer is drained">();
      TransferList::remove(transfer);
      transfer.ticket = 0;
      if (transfer.cancelled && protocol::List<Entry>::holds(transfer)) log_.remove(transfer);
      if (!protocol::List<Entry>::holds(transfer)) finish(transfer);
    });
  }
  if (std::erase(unfenced_, link) != 0) on_fence();
  review_fences();
}

void Channel::set_far_unfenced(const protocol::Range& links) {
  if (std::exchange(far_unfenced_, links) != links) on_fence();
  review_fences();
}

void Channel::review_fences() {
  awaits_far_fence_ = false;
  if (far_unfenced_ == protocol::Range{}) return;
  log_.entries().for_each([&](const Entry& entry) {
    const bool carried = entry.type != Entry::Type::kFrame || entry.cancelled;
    if (carried && far_unfenced_.contains(entry.carried_by)) awaits_far_fence_ = true;
  });
}

void Channel::on_fence() {
  if (!link_) return;
  silence_.restart();
  interface_.note_traffic(*this);
  interface_.due_.push_back_once(*this);
}

void Channel::take_final_counts(const protocol::Counts& counts) {
  if (!acknowledge(counts.received, counts.released)) {
    return abandon(Fault::kBroken, "the peer claims frames that were never sent");
  }
  if (counts.refused == 0) return;
  mark<"a greeting reports a refused frame">();
  Entry* frame = log_.entries().front();
  while (frame && frame->type != Entry::Type::kFrame) frame = log_.entries().after(*frame);
  if (!frame || frame->cargo != protocol::Cargo::kStores) {
    return abandon(Fault::kBroken, "the peer refused a frame that stores nothing");
  }
  fail_from(*frame, {Fault::kRefused, "the peer refused a put or an atomic"});
}

uint64_t Channel::resume(Link& link, const protocol::Counts& counts) {
  take_final_counts(counts);
  if (failure_.fault != Fault::kNone) return 0;
  wanted_ = true;
  link_ = &link;
  link.carry(*this);
  owns_receives_ = link.own_receives() != nullptr;
  retired_at_resume_ = log_.retired();
  review_fences();
  return log_.rewind();
}

// The first frame, if only an ack, is how the peer learns that this side is connected.
void Channel::confirm() {
  if (!link_ || std::exchange(confirmed_, true)) return;
  inbound_.request_ack();
  interface_.note_traffic(*this);
  interface_.due_.push_back_once(*this);
}

void Channel::finish(Transfer& transfer) {
  if (transfer.type == Entry::Type::kFrame) --fetch_count_;
  TransferList::remove(transfer);
  interface_.finished_.push_back(transfer);
  interface_.post_news();
}

void Channel::fail(Sender& sender, const Failure& failure) {
  if (sender.failure.fault != Fault::kNone) return;
  sender.failure = failure;
  interface_.failing_.push_back(sender);
  interface_.post_news();
}

void Channel::fail_from(Entry& culprit, const Failure& failure) {
  senders_.for_each([&](Sender& sender) {
    if (sender.id == culprit.sender) fail(sender, failure);
  });
  give_up(culprit.sender, &culprit, failure.fault);
}

void Channel::cancel(Sender& sender) {
  if (sender.failure.fault == Fault::kNone) sender.failure.fault = Fault::kCancelled;
  give_up(sender.id, nullptr, sender.failure.fault);
}

// Nothing may take effect after an operation that does not: a flag would vouch for missing data.
void Channel::give_up(uint64_t sender, const Entry* culprit, Fault fault) {
  open_ = nullptr;
  bursting_ = false;
  bool reached = false;
  uint64_t carrier = 0;
  log_.entries().for_each([&](Entry& entry) {
    if (entry.sender != sender) return;
    reached = reached || &entry == culprit || entry.type != Entry::Type::kFrame;
    // A far NIC can place a WRITE that has left the log, so its tail's frame waits in its stead.
    if (entry.type == Entry::Type::kWrite) carrier = std::max(carrier, entry.carried_by);
    if (entry.type == Entry::Type::kFrame && !entry.cancelled) {
      entry.carried_by = std::exchange(carrier, 0);
    }
    entry.cancelled = entry.cancelled || reached;
    if (entry.type == Entry::Type::kFrame) return;
    auto& transfer = static_cast<Transfer&>(entry);
    transfer.fault = fault;
    if (transfer.ticket != 0) return;
    log_.remove(transfer);
    finish(transfer);
  });
  fetches_.for_each([&](Transfer& fetch) {
    if (fetch.sender != sender) return;
    fetch.fault = fault;
    finish(fetch);
  });
  // Only the fence takes a buffer back from the NIC in bounded time.
  held_.for_each([&](const Transfer& transfer) {
    if (transfer.sender != sender) return;
    mark<"a cancelled transfer waits for the fence">();
    break_link("");
  });
  if (ended_) return;
  review_fences();
  if (!log_.empty()) interface_.due_.push_back_once(*this);
}

void Channel::end(const Failure& failure, bool everyone) {
  failure_ = failure;
  ended_ = wanted_ = true;
  senders_.for_each([&](Sender& sender) {
    bool owed = !acked(sender.last_frame);
    log_.entries().for_each([&](const Entry& entry) { owed = owed || entry.sender == sender.id; });
    fetches_.for_each([&](const Entry& fetch) { owed = owed || fetch.sender == sender.id; });
    if (owed || everyone) fail(sender, failure);
    give_up(sender.id, nullptr, failure.fault);
  });
  log_.entries().for_each([&](Entry& frame) {
    log_.remove(frame);
    interface_.buffers_.give(static_cast<Buffer&>(frame));
  });
  open_ = nullptr;
  interface_.forget(*this);
  interface_.post_news();  // Requests that wait for credits must find out.
}

}  // namespace rebound::transport
