// Turns log entries into work requests. Replay takes this same path.
#include <cstring>
#include <span>

#include "protocol/marks.hpp"
#include "transport/send.hpp"

namespace rebound::transport {

using protocol::Entry;
using protocol::Header;
using protocol::Kind;

Entry* Channel::next_to_post(size_t requests) {
  Entry* entry = log_.next();
  return entry && !(bursting_ && entry == open_) && link_->can_post(requests) ? entry : nullptr;
}

[[gnu::flatten]] void Channel::pump(bool settling) {
  if (!confirmed_) [[unlikely]] {
    if (!std::exchange(wanted_, true)) interface_.notice(*this);
    return;
  }
  while (Entry* entry = next_to_post(1)) {
    bool moved = true;
    if (entry->type != Entry::Type::kFrame) {
      moved = post_transfer(static_cast<Transfer&>(*entry), settling);
    } else if (auto& frame = static_cast<Buffer&>(*entry); is_ready(frame) || make_ready(frame)) {
      if (&frame == open_) open_ = nullptr;
      post_next(frame);
    } else {
      moved = false;
    }
    if (!confirmed_) return;
    if (!moved && !(awaits_fence() && overtake())) break;
  }
  if (owes_control()) post_controls();
}

// A get that waits for a fence holds up only what is ordered behind it.
bool Channel::overtake() {
  const Entry* next = log_.next();
  const Entry* frame =
      next && next->type == Entry::Type::kRead && !bursting_ ? log_.overtake() : nullptr;
  if (!frame) return false;
  mark<"a frame passes a get that waits for a fence">();
  if (frame == open_) open_ = nullptr;
  return true;
}

void Channel::on_post_refused() {
  break_link("ibv_post_send failed");
}

bool Channel::make_ready(Buffer& frame) {
  if (frame.cancelled) {
    if (far_unfenced_.contains(frame.carried_by)) {
      mark<"a cancelled put holds the log until the far fence">();
      return false;
    }
    mark<"a cancelled frame travels empty">();
    frame.kind = protocol::packed_kind(frame.cargo);
    frame.length = 0;
    return true;
  }
  const Pinning pinning = await(frame.pin->on(link_->pins()));
  if (pinning != Pinning::kLater) abandon(Fault::kBroken, explain(pinning));
  return false;
}

// Registering can block, so the background thread does it. Only that thread hears of a failure:
// the program's own call must not fail its endpoint between accepting an operation and logging it.
Pinning Channel::await(Pin& pin) {
  if (judging_) {
    if (const Pinning failure = pin.failure(); failure != Pinning::kLater) return failure;
  }
  pin.request();
  interface_.unpinned_.push_back_once(*this);
  return Pinning::kLater;
}

Pinning Channel::need(Pin& pin) {
  Pin& twin = pin.on(link_->pins());
  return twin.ready() ? Pinning::kDone : await(twin);
}

Pinning Channel::need(Region& region, const Regions::Access& regions) {
  const Pinning pinning = need(region.pin());
  if (pinning == Pinning::kLater) regions.note_need_on(link_->pins());
  return pinning == Pinning::kUnmapped && regions.narrow(region) ? need(region.pin()) : pinning;
}

void Channel::on_pins_served() {
  const auto judged = [](bool* judging) { *judging = false; };
  const std::unique_ptr<bool, decltype(judged)> judging(&(judging_ = true), judged);
  settle();
}

// A hardware key from another epoch could name different memory.
std::optional<uint32_t> Channel::resolve_key(const protocol::Key& key) {
  if (key.epoch == link_->far_epoch()) return key.rkey;
  if (const protocol::KeyReply& grant = grant_for(key.region); grant.region == key.region) {
    return grant.rkey;
  }
  mark<"a transfer waits for a hardware key">();
  key_needed_ = key.region;
  return std::nullopt;
}

// Returns whether to try again at once. Without a region, it is the bounce buffer that waits.
bool Channel::await_memory(Transfer& transfer, Region* region) {
  mark<"a transfer waits for its memory to be registered">();
  const Pinning pinning = region ? need(*region, Regions::Access(interface_.device_.regions()))
                                 : need(*transfer.bounce->pin);
  if (pinning == Pinning::kLater) return false;
  if (pinning != Pinning::kDone) {
    mark<"a transfer's memory cannot be registered">();
    const Fault fault = pinning == Pinning::kOverLimit ? Fault::kBroken : Fault::kRefused;
    fail_from(transfer, {fault, explain(pinning)});
  }
  return true;
}

bool Channel::fits_own_region(const Transfer& transfer) const {
  const Regions::Access regions(interface_.device_.regions());
  const Region* region = regions.find(transfer.key.region);
  return region && region->covers(transfer.range.begin, transfer.range.end - transfer.range.begin);
}

bool Channel::post_transfer(Transfer& transfer, bool settling) {
  const size_t count = transfer.bounce ? 1 : transfer.count;
  if (count == 0) {  // A put that fits its tail.
    log_.advance(transfer);
    return true;
  }
  // An old NIC at either end could still place it, and would spoil what comes after.
  if (transfer.ticket != 0 || far_unfenced_.contains(transfer.carried_by)) [[unlikely]] {
    mark<"a transfer waits for the fence of its old link">();
    return false;
  }
  // A QP that refuses its own request only flushes it, so the NIC would never blame it.
  if (link_->looped() && !fits_own_region(transfer)) [[unlikely]] {
    interface_.due_.push_back_once(*this);
    if (settling) fail_from(transfer, {Fault::kRefused, "a key does not cover the memory named"});
    return settling;
  }
  const std::optional<uint32_t> rkey = resolve_key(transfer.key);
  if (!rkey) return false;

  std::array<ibv_sge, kMaxSegments> segments;
  for (size_t i = 0; i < count; ++i) {
    const Buffer* bounce = transfer.bounce;
    const Segment from =
        bounce ? Segment{nullptr, bounce->body(), bounce->length} : transfer.segments[i];
    Pin& pin = (bounce ? *bounce->pin : from.region->pin()).on(link_->pins());
    if (!pin.ready()) [[unlikely]] {
      return await_memory(transfer, from.region);
    }
    segments[i] = {reinterpret_cast<uintptr_t>(from.address), static_cast<uint32_t>(from.length),
                   pin.lkey()};
  }
  const bool writes = transfer.type == Entry::Type::kWrite;
  // Some devices scatter a READ less widely, so it may take several work requests.
  const size_t each = writes ? count : link_->queues().device().info().max_read_segments;
  size_t requests = 1;
  while (requests * each < count) ++requests;
  if (requests > 1 && !link_->can_post(requests)) return false;

  log_.advance(transfer);
  transfer.carried_by = link_->number();
  transfer.first_ticket = link_->last_ticket() + 1;
  transfer.ticket = link_->last_ticket() + requests;
  held_.push_back(transfer);
  // One doorbell serves them all, and a WRITE's tail too.
  Entry* tail = writes ? next_to_post(2) : nullptr;
  std::array<ibv_send_wr, kMaxSegments> chain;
  uint64_t address = transfer.range.begin;
  for (size_t i = 0; i < requests; ++i) {
    const std::span part = std::span(segments).subspan(i * each, std::min(each, count - i * each));
    link_->prepare(chain[i], writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, part,
                   i + 1 == requests ? unsigned{IBV_SEND_SIGNALED} : 0);
    chain[i].wr.rdma = {address, *rkey};
    if (i != 0) chain[i - 1].next = &chain[i];
    for (const ibv_sge& segment : part) address += segment.length;
  }
  if (tail && tail != open_ && tail->type == Entry::Type::kFrame &&
      is_ready(static_cast<Buffer&>(*tail))) {
    post_next(static_cast<Buffer&>(*tail), chain.data());
  } else {
    post(chain[0]);
  }
  return true;
}

// These are unnumbered and need no credit. After a fault they are simply sent afresh.
void Channel::post_controls() {
  const auto can_post = [this] { return confirmed_ && link_->can_post(); };
  if (key_owed_ != 0) {
    const Regions::Access regions(interface_.device_.regions());
    Region* region = regions.find(key_owed_);
    const Pinning pinning = region ? need(*region, regions) : Pinning::kUnmapped;
    if (pinning != Pinning::kLater && can_post()) {
      protocol::KeyReply reply{std::exchange(key_owed_, 0), 0, pinning == Pinning::kDone};
      if (pinning == Pinning::kDone)
        reply.rkey = Regions::Access::grant(*region, link_->pins(), generation_);
      if (pinning == Pinning::kOverLimit) reply.rkey = protocol::KeyReply::kOverLimit;
      post_control(Kind::kKeyReply, &reply, sizeof reply);
    }
  }
  if (key_needed_ != key_asked_ && can_post()) {
    const protocol::KeyRequest request{key_asked_ = key_needed_};
    post_control(Kind::kKeyRequest, &request, sizeof request);
  }
  if ((inbound_.ack_due() || log_.must_ask()) && can_post()) post_control(Kind::kAck, "", 0);
}

void Channel::post_control(Kind kind, const void* body, size_t length) {
  std::array<std::byte, sizeof(Header) + sizeof(protocol::KeyReply)> frame;
  const Header header = inbound_.header(kind, 0, log_.ask());
  std::memcpy(frame.data(), &header, sizeof header);
  std::memcpy(frame.data() + sizeof header, body, length);
  ibv_sge segment{reinterpret_cast<uintptr_t>(frame.data()),
                  static_cast<uint32_t>(sizeof header + length), 0};
  ibv_send_wr request;
  link_->prepare(request, IBV_WR_SEND, {&segment, 1}, IBV_SEND_INLINE);
  post(request);
}

// A send completion says only that the NIC has let go. It acknowledges nothing: the far NIC may
// reset before the data reaches memory.
void Channel::on_sent(uint64_t ticket) {
  link_->complete(ticket);
  while (!held_.empty() && held_.front()->ticket <= ticket) {
    Transfer& transfer = *held_.pop_front();
    transfer.ticket = 0;
    if (transfer.type == Entry::Type::kRead) log_.remove(transfer);
    if (!protocol::List<Entry>::holds(transfer)) finish(transfer);
  }
  if (!log_.all_posted() || owes_control()) interface_.due_.push_back_once(*this);
}

void Channel::settle() {
  if (bursting_) close_frame(false);
  post_due();
}

bool Channel::settle_after_poll() {
  const bool spared = bursting_ && Pacer<>::spares(run_, open_->operations, interface_.polls());
  spared ? post_due() : settle();
  return !spared;
}

void Channel::post_due() {
  pump(true);
  ReceiveQueue* own = link_ ? link_->own_receives() : nullptr;
  if (Pin* lacking = own && own->wants_refill() ? link_->queues().refill(*own) : nullptr) {
    await(*lacking);
  }
}

Silence::Heads Channel::heads(bool starved) const {
  const Entry* entry = log_.entries().front();
  const Transfer* held = held_.front();
  const Transfer* fetch = fetches_.front();
  return {entry ? entry->number << 2 | static_cast<uint64_t>(entry->type) : 0,
          held ? held->ticket : 0, fetch ? fetch->number << 16 | fetch->index : 0,
          starved && idle() ? log_.frames() : 0};
}

bool Channel::tick(Time now, Duration timeout) {
  if (!link_) return false;  // The next link starts the timer again.
  if (inbound_.ack_owed()) inbound_.request_ack();
  settle();
  // In a lull, so that the peer can leave without a word if it has to.
  if (owes_receipt() && log_.retired() == retired_at_tick_ && link_->can_post()) {
    const protocol::Receipt receipt{receipted_ = log_.acked()};
    post_control(Kind::kAck, &receipt, sizeof receipt);
  }
  const bool starved = !log_.has_room(protocol::Cargo::kMessages);
  const Duration silent = silence_.measure(confirmed_ ? heads(starved) : Silence::Heads{}, now);
  if (idle() && silent > kPeerCheck) {
    mark<"a sender without credits checks its peer">();
    send_nothing(0);  // No credits will come from a peer that has died.
  } else if (!idle() && !awaits_fence() && silence_.expired(silent, timeout, now)) {
    mark<"silence breaks a link">();
    if (log_.retired() == retired_at_resume_) lost_link_ = link_->number();
    break_link("the peer has gone silent");
  } else if (silent > kPeerCheck && now - prodded_at_ > kPeerCheck && link_->can_post()) {
    mark<"a silent peer is prodded">();
    prodded_at_ = now;
    // Silence has no deadline then, so the peer has to keep saying that it is unfenced.
    if (far_unfenced_ != protocol::Range{} && !std::exchange(awaits_far_fence_, true)) {
      interface_.notice(*this);
    }
    post_control(Kind::kAck, "", 0);  // It may have died after its NIC took the last frame.
  }
  retired_at_tick_ = log_.retired();
  const ReceiveQueue* own = link_ ? link_->own_receives() : nullptr;
  return !idle() || starved || inbound_.ack_owed() || owes_receipt() || key_owed_ != 0 ||
         (own && own->wants_refill());
}

}  // namespace rebound::transport
