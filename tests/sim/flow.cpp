#include <cstring>

#include "job.hpp"
#include "transport/send.hpp"

namespace sim {
namespace {

using rebound::protocol::Cargo;
using rebound::protocol::Kind;
using rebound::protocol::Target;
using transport::Fault;
using Type = Operation::Type;

constexpr uint32_t kLongestBuffered = 8192;

uint64_t address_of(const std::byte* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace

Flow::Flow(Job& job, Program& owner)
    : ledger(static_cast<uint32_t>(job.flows.size()), job.fabric), target(owner), job_(job) {}

void Flow::offer() {
  remote_ = target.add_region(ledger.remote() + Ledger::kGuard, Ledger::kSize - 2 * Ledger::kGuard);
  revocable_ = dice().one_in(4);
  key_ = remote_.region->key(revocable_);
  SIM_TRACE("offers region %u%s", ledger.id(), key_.epoch == 0 ? ", with no hint" : "");
}

void Flow::withdraw() {
  SIM_TRACE("removes region %u", ledger.id());
  ledger.expect_removal();
  const std::vector<uint64_t> grantees = target.device().regions().remove(*remote_.region);
  ledger.seal();
  if (!revocable_) return remote_.pin.reset();
  // The pin stays, as in the registration cache.
  if (!grantees.empty()) {
    mark<"sim: an invalidation waits for the fence">();
    target.node.break_links(*target.rails[0], grantees);
  }
  if (!target.node.process.dead) ledger.revoke();
}

void Flow::open(Program& program) {
  initiator_ = &program;
  local_ = program.add_region(ledger.local(), Ledger::kSize - Ledger::kGuard);
  const Program::Guard lock(program);
  program.core().add_sender(*this, target.address);
  after_outage_ = !channel && job_.outage.struck() && now() > job_.outage.end + 5s;
  program.core().channel_to(target.address);
  if (after_outage_) mark<"sim: a new channel begins after a time-out">();
  SIM_TRACE("opens endpoint %u to %s", ledger.id(), target.node.process.name.c_str());
}

Operation Flow::draw() const {
  const auto any = [] {
    return dice().pick({Type::kMessage, Type::kMessage, Type::kMessage, Type::kPut,
                        Type::kZeroCopyPut, Type::kZeroCopyPut, Type::kAtomic, Type::kFetch,
                        Type::kGet, Type::kBouncedGet});
  };
  Type type = theme_ && (flood_ || !dice().one_in(5)) ? *theme_ : any();
  auto length = static_cast<uint32_t>(dice().one_in(24) ? dice().spread(256, kLongestBuffered)
                                                        : 1 + dice().below(256));
  if (type != Type::kZeroCopyPut && dice().one_in(3)) length = 1 + length % 24;
  // Messages that share a frame share a credit.
  if (flood_ && theme_ == Type::kMessage) length = 2049;
  if (!ledger.has_room(length)) type = Type::kMessage;
  if (type == Type::kMessage) return {type, std::max(length, Ledger::kShortestMessage)};
  if (type == Type::kAtomic || type == Type::kFetch) length = dice().pick({4U, 8U});
  const bool forbidden = length <= Ledger::kGuard && dice().one_in(4 * job_.options.misuse_odds);
  return {type, length, forbidden};
}

void Flow::start_burst() {
  flood_ = job_.options.floods && dice().one_in(12);
  theme_.reset();
  if (flood_) {
    theme_ = dice().pick({Type::kMessage, Type::kMessage, Type::kFetch, Type::kZeroCopyPut});
  } else if (dice().one_in(4)) {
    theme_ = dice().pick({Type::kZeroCopyPut, Type::kZeroCopyPut, Type::kZeroCopyPut, Type::kGet,
                          Type::kMessage, Type::kPut});
  }
  issue(flood_ ? 270 : dice().spread(theme_ ? 3 : 1, theme_ ? 31 : 15));
}

void Flow::issue(uint32_t operations) {
  backlog_ += operations;
  used_at_ = now();
  const Program::Guard lock(*initiator_);
  send_backlog();
}

bool Flow::has_room(Type type) {
  if (type == Type::kMessage || type == Type::kFetch) return channel->has_room(*this);
  transport::Buffer* buffer = channel->reserve(*this, Cargo::kStores);
  if (buffer) initiator_->core().buffers().give(*buffer);
  return buffer != nullptr;
}

// What finds no room is tried again only when there is news, as UCX's pending queue is.
void Flow::send_backlog() {
  for (; backlog_ != 0; --backlog_) {
    const Operation wanted = draw();
    used_at_ = now();
    if (!has_room(wanted.type)) {
      if (failure.fault == Fault::kNone) mark<"sim: an operation finds no room">();
      return initiator_->await_news(*this);
    }
    if (dice().one_in(8)) {
      ledger.fence();
      channel->fence();
    }
    SIM_REQUIRE(start(ledger.add(wanted)), "endpoint %u had room, but refuses an operation",
                ledger.id());
    if (dice().one_in(job_.options.flush_odds)) {
      initiator_->await_news(*this);
      flushes_.push_back({ledger.add({Type::kFlush, 0}).index, last_frame});
      if (!channel->acked(last_frame)) channel->hurry(last_frame);
      complete_flushes();
    }
  }
}

Flow::Transfer& Flow::new_transfer(const Operation& operation) {
  Transfer& transfer = transfers_.emplace_back();
  transfer.flow = this;
  transfer.operation = operation.index;
  transfer.key = key_;
  if (operation.type != Type::kZeroCopyPut && operation.type != Type::kGet) return transfer;
  std::byte* at = ledger.local() + operation.local;
  for (uint32_t left = operation.length; left != 0;) {
    const bool last = transfer.count + 1 == transport::kMaxSegments || dice().one_in(2);
    const uint32_t length = last ? left : 1 + dice().below(left);
    transfer.segments[transfer.count++] = {local_.region, at, length};
    at += length;
    left -= length;
  }
  return transfer;
}

bool Flow::start(const Operation& operation) {
  const uint64_t address = address_of(ledger.remote() + operation.offset);
  const Target at{key_.region, address};
  switch (operation.type) {
    case Type::kZeroCopyPut:
      return channel->put(*this, new_transfer(operation), address);
    case Type::kGet:
      return channel->get(*this, new_transfer(operation), address, 0);
    case Type::kBouncedGet:
      return channel->get(*this, new_transfer(operation), address, operation.length);
    case Type::kAtomic:
      return channel->atomic(*this, operation.atomic, at, operation.operands, nullptr);
    case Type::kFetch:
      return channel->atomic(*this, operation.atomic, at, operation.operands,
                             &new_transfer(operation));
    default:
      return start_frame(operation, at);
  }
}

// A message or a put, in the short or the buffered way.
bool Flow::start_frame(const Operation& operation, const Target& at) {
  const bool puts = operation.type == Type::kPut;
  const Kind kind = puts ? Kind::kPut : static_cast<Kind>(operation.index % 32);
  const size_t prefix = puts ? sizeof at : 0;
  const Range range = puts ? Range{at.address, at.address + operation.length} : Range{};
  const auto fill = [&](std::byte* to) {
    std::memcpy(to, &at, prefix);
    ledger.fill(operation, to + prefix);
  };
  if (dice().one_in(2)) return channel->send(*this, kind, prefix + operation.length, range, fill);
  transport::Buffer* buffer = channel->reserve(*this, cargo_of(kind));
  if (!buffer) return false;
  fill(buffer->body());
  buffer->length = static_cast<uint32_t>(prefix + operation.length);
  channel->submit(*this, *buffer, kind, range);
  return true;
}

void Flow::check_peer() {
  const Program::Guard lock(*initiator_);
  SIM_TRACE("checks endpoint %u", ledger.id());
  used_at_ = now();
  checked_ = true;
  channel->check(*this);
}

const Flow::Transfer* Flow::oldest_transfer() const {
  return transfers_done_ < transfers_.size() ? &transfers_[transfers_done_] : nullptr;
}

void Flow::on_finished(transport::Transfer& finished) {
  auto& transfer = static_cast<Transfer&>(finished);
  transfer.flow->complete(transfer);
}

void Flow::complete(Transfer& transfer) {
  const bool succeeded = transfer.fault == Fault::kNone;
  SIM_REQUIRE(succeeded || failed_ || closed_, "endpoint %u has an error that is not reported",
              ledger.id());
  const void* result =
      transfer.type == rebound::protocol::Entry::Type::kFrame ? &transfer.value : nullptr;
  ledger.complete(transfer.operation, succeeded,
                  transfer.bounce ? transfer.bounce->body() : result);
  if (transfer.bounce) initiator_->core().buffers().give(*transfer.bounce);
  transfer.done = true;
  while (oldest_transfer() && oldest_transfer()->done) ++transfers_done_;
}

void Flow::complete_flushes() {
  while (!flushes_.empty() && failure.fault == Fault::kNone) {
    const Flush flush = flushes_.front();
    const Transfer* transfer = oldest_transfer();
    if (!channel->acked(flush.frame) || (transfer && transfer->operation < flush.operation)) return;
    ledger.complete(flush.operation, true, nullptr);
    flushes_.erase(flushes_.begin());
  }
}

void Flow::on_news() {
  complete_flushes();
  send_backlog();
  if (flushes_.empty() && backlog_ == 0) WaitingFlows::remove(*this);
}

bool Flow::busy_between(const Process& one, const Process& other) const {
  if (!channel || !in_flight()) return false;
  const std::pair ends(&initiator_->node.process, &target.node.process);
  return (ends.first == &one && ends.second == &other) ||
         (ends.first == &other && ends.second == &one);
}

void Flow::note_pause() {
  forewarned_ = channel && (channel->confirmed() || channel->retired() != 0);
}

// Whether an outage that is no mere pause has met it.
bool Flow::troubled() const {
  const Job::Outage& outage = job_.outage;
  if (after_outage_ || !outage.struck()) return false;
  const Node& here = initiator_->node;
  const Node& there = target.node;
  if (outage.trouble == Trouble::kNoLockedMemory)
    return outage.host == &here.process.host || outage.host == &there.process.host;
  if (job_.connects(*initiator_, target)) return false;
  if (outage.trouble != Trouble::kLongPause) return true;
  // Paused time counts only where the pause is not known.
  if (std::min(here.process.host.release, there.process.host.release) != Release::kMoves)
    return true;
  if (!outage.unlinks) return false;
  return std::max(here.started, there.started) >= outage.begin ||
         (job_.options.control_over_nic && !forewarned_);
}

bool Flow::waits_for_fence() const {
  return (closed_ || failure.fault != Fault::kNone || oldest_transfer()) &&
         std::ranges::any_of(job_.outage.stuck,
                             [this](const Device* nic) { return ledger.has_crossed(*nic); });
}

// A transfer that waits for a fence holds up its whole channel, and the replies in it.
bool Flow::is_unhindered() const {
  if (!initiator_ || troubled() || !job_.connects(*initiator_, target)) return false;
  if (initiator_->working() || initiator_->left() || target.working() || target.left())
    return false;
  return std::ranges::none_of(target.node.flows, [this](const Flow* other) {
    return ((other->initiator_ == initiator_ && &other->target == &target) ||
            (other->initiator_ == &target && &other->target == initiator_)) &&
           other->waits_for_fence();
  });
}

// A refusal at an address that has never answered proves nothing.
bool Flow::has_left_unseen() const {
  const auto cut_off = [](const Program& program) {
    return program.rails[0]->lost_until != Time();
  };
  return job_.outage.struck() && job_.options.control_over_nic && target.left() &&
         (cut_off(target) || cut_off(*initiator_));
}

bool Flow::justified() const {
  const Job::Outage& outage = job_.outage;
  const bool starved = troubled() && outage.trouble == Trouble::kNoLockedMemory;
  switch (failure.fault) {
    case Fault::kRefused:
      return ledger.has_misuse() || starved;
    case Fault::kPeerLeft:
      // A peer that left in good order, with nothing owed, is no failure.
      return target.left() && (!target.said_goodbye || troubled() || used_at_ >= target.left_at ||
                               !ledger.all_seen() || oldest_transfer() || checked_);
    case Fault::kTimedOut:
      return (troubled() || has_left_unseen()) && now() >= outage.begin + job_.options.timeout / 2;
    case Fault::kBroken:  // The peer has given up.
      return starved || (troubled() && now() >= outage.begin + job_.options.timeout / 2);
    default:
      return false;
  }
}

void Flow::on_failure() {
  SIM_TRACE("endpoint %u fails: %s", ledger.id(), failure.cause.c_str());
  SIM_REQUIRE(!failed_, "endpoint %u fails twice", ledger.id());
  ledger.look();
  SIM_REQUIRE(justified(), "endpoint %u fails without good cause: %s", ledger.id(),
              failure.cause.c_str());
  failed_ = true;
  if (failure.fault == Fault::kPeerLeft) mark<"sim: an endpoint fails, as its peer has left">();
  if (failure.fault == Fault::kTimedOut) mark<"sim: an endpoint fails at the time-out">();
  if (failure.fault == Fault::kRefused) mark<"sim: an endpoint fails, as it is refused">();
  if (failure.fault == Fault::kBroken) mark<"sim: an endpoint fails, as its peer gave up">();
}

void Flow::close() {
  SIM_TRACE("closes endpoint %u", ledger.id());
  std::optional<Program::Guard> lock(std::in_place, *initiator_);
  closed_ = true;
  WaitingFlows::remove(*this);
  if (failure.fault == Fault::kNone) {
    ledger.promise(oldest_transfer() ? oldest_transfer()->operation : ledger.size());
  }
  ledger.is_passed = [on = std::weak_ptr(channel), frame = last_frame] {
    return !on.expired() && on.lock()->acked(frame);
  };
  channel->cancel(*this);
  while (transfers_done_ < transfers_.size()) {
    Transfer& transfer = transfers_[transfers_done_];
    while (!initiator_->core().is_finished(transfer)) {
      lock.reset();
      if (initiator_->node.process.dead) return;
      initiator_->node.process.spin(kNever);
      lock.emplace(*initiator_);
    }
    transport::TransferList::remove(transfer);
    complete(transfer);
  }
  initiator_->core().remove_sender(*this);
  lock.reset();
  initiator_->device().regions().remove(*local_.region);
  local_.pin.reset();
}

void Flow::leave_open() {
  closed_ = true;
  if (failure.fault == Fault::kNone) ledger.promise(ledger.size());
}

void Flow::release(const Process& process) {
  if (&target.node.process == &process) remote_.pin.reset();
  if (!initiator_ || &initiator_->node.process != &process) return;
  local_.pin.reset();
  channel.reset();
}

// Whether what the endpoint has promised may be lost.
bool Flow::excused() const {
  return target.left() || troubled() || ledger.has_misuse() ||
         (initiator_->node.process.dead && !initiator_->said_goodbye);
}

const char* Flow::awaits() {
  if (!initiator_) return nullptr;
  const bool in_use = !closed_ && channel && !initiator_->left();
  const bool awake = in_use && initiator_->awake();
  if (awake && (oldest_transfer() || (!flushes_.empty() && !failed_))) return "a completion";
  if (awake && failure.fault != Fault::kNone && !failed_) return "its error";
  if (in_use && failure.fault == Fault::kNone) {
    ledger.promise(ledger.size());
    if (!channel->acked(last_frame)) return "an ack";
    if (awake && backlog_ != 0 && (target.awake() || target.left())) return "room";
    for (size_t i = transfers_done_; i < transfers_.size(); ++i) {
      const Transfer& transfer = transfers_[i];
      if (!transfer.done && !initiator_->core().is_finished(transfer)) return "a transfer";
      if (!transfer.done && transfer.type == rebound::protocol::Entry::Type::kFrame &&
          !channel->idle()) {
        return "a fetched value";
      }
    }
  }
  if (excused()) return nullptr;
  ledger.look();
  if (!ledger.promised_stores_seen()) return "a store";
  return target.awake() && !ledger.promised_messages_delivered() ? "a message" : nullptr;
}

void Flow::check(bool settled) {
  if (!initiator_) return;
  const bool whole = settled && !closed_ && !initiator_->left() && failure.fault == Fault::kNone;
  SIM_REQUIRE(!whole || !ledger.has_forbidden(), "endpoint %u outlives a forbidden operation",
              ledger.id());
  ledger.check_memory(whole);
}

}  // namespace sim
