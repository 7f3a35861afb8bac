#include "ledger.hpp"

#include <cstring>

namespace sim {
namespace {

using rebound::protocol::Atomic;
using rebound::protocol::Bytes;
using rebound::protocol::load;
using Type = Operation::Type;

constexpr int kSpoilt = 0xdd;

// The last byte is neither zero nor kSpoilt.
void write_pattern(std::byte* to, uint32_t length, uint64_t seed) {
  uint64_t word = Random(seed).next();
  for (uint32_t at = 0; at < length; at += 8, word += 0x9e3779b97f4a7c15) {
    at + 8 <= length ? std::memcpy(to + at, &word, 8) : std::memcpy(to + at, &word, length - at);
  }
  to[length - 1] = (to[length - 1] & std::byte{0x7f}) | std::byte{1};
}

uint64_t result_of(const Operation& operation) {
  const uint64_t old = operation.old_value;
  const auto [value, expected] = operation.operands;
  const std::array<uint64_t, 6> results{old + value, old & value, old | value,
                                        old ^ value, value,       old == expected ? value : old};
  return results[static_cast<size_t>(operation.atomic.op)];
}

// The last one that begins at or before `offset`.
Operation* find(const std::vector<Operation*>& sorted, uint32_t Operation::*start,
                uint32_t offset) {
  const auto after = std::ranges::upper_bound(sorted, offset, {}, start);
  return after == sorted.begin() ? nullptr : *(after - 1);
}

uint32_t aligned(uint32_t length) {
  return (length + 7) & ~7U;
}

}  // namespace

Ledger::Ledger(uint32_t id, Fabric& fabric)
    : id_(id), memory_(std::make_unique_for_overwrite<std::byte[]>(4 * kSize)) {
  write_pattern(remote(), remote_used_, id);
  std::memcpy(model(), remote(), remote_used_);
  fabric.watch({remote(), 2 * kSize}, *this);
}

std::string Ledger::name(const Operation& operation) const {
  constexpr std::array kNames{"message", "put", "zero-copy put", "atomic",
                              "fetch",   "get", "buffered get",  "flush"};
  return format("%s %u.%u", kNames[static_cast<size_t>(operation.type)], id_, operation.index);
}

bool Ledger::has_room(uint32_t length) const {
  return std::max(remote_used_, local_used_) + aligned(length) <= kSize - kGuard;
}

const Operation& Ledger::add(Operation wanted) {
  wanted.index = size();
  wanted.fence = fence_;
  Operation& operation = operations_.emplace_back(wanted);
  if (operation.type == Type::kMessage) messages_.push_back(&operation);
  if (operation.stores() || operation.gets()) {
    place(operation);
    execute(operation);
  }
  SIM_TRACE("starts %s: %u bytes at %u%s%s%s", name(operation).c_str(), operation.length,
            operation.offset, operation.has_slot ? ", a slot of its own" : "",
            fence_ != 0 && fence_ == operation.index ? ", after a fence" : "",
            operation.forbidden ? ", forbidden" : "");
  return operation;
}

void Ledger::place(Operation& operation) {
  const uint32_t length = operation.length;
  const bool atomic = operation.type == Type::kAtomic || operation.type == Type::kFetch;
  if (operation.forbidden) {
    forbidden_ = true;
  } else if (operation.gets() && last_write_ && length <= last_write_->length && dice().one_in(3)) {
    operation.reads_back = true;
    operation.offset = last_write_->offset;
  } else if (length > kCrowded / 2 || dice().one_in(2)) {
    operation.has_slot = true;
    operation.offset = std::exchange(remote_used_, remote_used_ + aligned(length));
    slots_.push_back(&operation);
    if (operation.type == Type::kZeroCopyPut) last_write_ = &operation;
    std::memset(model() + operation.offset, 0, aligned(length));
    if (operation.gets()) write_pattern(model() + operation.offset, length, operation.index);
    std::memcpy(remote() + operation.offset, model() + operation.offset, aligned(length));
  } else {
    operation.offset = kGuard + dice().below(dice().one_in(2) ? 24 : kCrowded / 2);
    if (atomic) operation.offset -= operation.offset % length;
  }
  if (operation.stores() && (operation.has_slot || operation.forbidden)) {
    stores_.push_back(&operation);
  }
  if (operation.gets() || operation.type == Type::kZeroCopyPut) {
    operation.local = std::exchange(local_used_, local_used_ + aligned(length));
    buffers_.push_back(&operation);
    std::memset(local() + operation.local, 0, length);
  }
}

void Ledger::execute(Operation& operation) {
  std::byte* at = model() + operation.offset;
  const uint32_t length = operation.length;
  if (operation.reads_back) {
    std::memset(expected() + operation.local, kSpoilt, length);
  } else if (operation.gets()) {
    std::memcpy(expected() + operation.local, at, length);
  } else if (operation.type == Type::kPut || operation.type == Type::kZeroCopyPut) {
    if (operation.type == Type::kZeroCopyPut) fill(operation, local() + operation.local);
    if (!operation.forbidden) fill(operation, at);
  } else {
    std::memcpy(&operation.old_value, at, length);
    const auto op = static_cast<Atomic::Op>(operation.has_slot ? 0 : dice().below(6));
    operation.atomic = {op, length == 8, operation.type == Type::kFetch};
    write_pattern(reinterpret_cast<std::byte*>(operation.operands.data()), length, dice().next());
    operation.operands[1] = operation.old_value ^ dice().below(2);
    const uint64_t result = result_of(operation);
    if (!operation.forbidden) std::memcpy(at, &result, length);
  }
}

void Ledger::fill(const Operation& operation, std::byte* to) const {
  const uint64_t label = uint64_t{operation.index} << 32 | id_;
  write_pattern(to, operation.length, label);
  if (operation.type == Type::kMessage) std::memcpy(to, &label, sizeof label);
}

void Ledger::complete(uint32_t index, bool succeeded, const void* result) {
  Operation& operation = operations_[index];
  SIM_TRACE("%s %s", name(operation).c_str(), succeeded ? "completes" : "completes with an error");
  SIM_REQUIRE(!operation.completed, "%s completes twice", name(operation).c_str());
  operation.completed = true;
  if (!succeeded) return;
  SIM_REQUIRE(!operation.forbidden, "forbidden %s succeeds", name(operation).c_str());
  if (operation.gets()) {
    SIM_REQUIRE(std::memcmp(result ? result : local() + operation.local,
                            expected() + operation.local, operation.length) == 0,
                "%s brings wrong data", name(operation).c_str());
    return;
  }
  SIM_REQUIRE(operation.type != Type::kFetch || load<uint64_t>(result) == operation.old_value,
              "%s brings a wrong value", name(operation).c_str());
  look();
  require_stores_before(index + 1, operation, "completes");
  promise(index);
}

uint32_t Ledger::id_in(Bytes message) {
  SIM_REQUIRE(message.size() >= kShortestMessage, "a message arrives that nobody sent");
  return load<uint32_t>(message.data());
}

void Ledger::deliver(Bytes message) {
  const auto index = load<uint32_t>(message.data() + sizeof id_);
  SIM_REQUIRE(delivered_ < messages_.size() && index >= messages_[delivered_]->index,
              "message %u.%u arrives twice", id_, index);
  Operation& operation = *messages_[delivered_++];
  SIM_REQUIRE(index == operation.index, "%s is lost: %u arrives in its place",
              name(operation).c_str(), index);
  std::array<std::byte, rebound::protocol::kMaxBody> sent;
  fill(operation, sent.data());
  SIM_REQUIRE(message.size() == operation.length &&
                  std::memcmp(message.data(), sent.data(), message.size()) == 0,
              "%s arrives damaged", name(operation).c_str());
  look();
  require_stores_before(index, operation, "arrives");
  see(operation);
  gets_closed_ = std::max(gets_closed_, operation.fence);
}

void Ledger::require_stores_before(uint32_t index, const Operation& later,
                                   const char* event) const {
  SIM_REQUIRE(stores_seen_ == stores_.size() || stores_[stores_seen_]->index >= index,
              "%s %s before %s has taken effect", name(later).c_str(), event,
              name(*stores_[stores_seen_]).c_str());
}

bool Ledger::visible(const Operation& store) const {
  return store.has_slot && remote()[store.offset + store.length - 1] != std::byte{0};
}

void Ledger::see(Operation& operation) {
  SIM_TRACE("the target sees %s", name(operation).c_str());
  operation.seen = true;
  seen_below_ = std::max(seen_below_, operation.index + 1);
  promise(operation.index);
}

void Ledger::look() {
  for (; stores_seen_ < stores_.size() && visible(*stores_[stores_seen_]); ++stores_seen_) {
    Operation& store = *stores_[stores_seen_];
    SIM_REQUIRE(!sealed_, "%s is stored after its region's removal", name(store).c_str());
    SIM_REQUIRE(std::memcmp(remote() + store.offset, model() + store.offset, store.length) == 0,
                "%s shows its end, but not the right data", name(store).c_str());
    see(store);
    gets_closed_ = std::max(gets_closed_, store.index);
    std::memset(remote() + store.offset, kSpoilt, store.length);
    std::memset(model() + store.offset, kSpoilt, store.length);
  }
  if (stores_seen_ + 1 < stores_.size() && visible(*stores_[stores_seen_ + 1])) {
    const Operation& early = *stores_[stores_seen_ + 1];
    require_stores_before(early.index, early, "is stored");
  }
}

void Ledger::seal() {
  look();
  sealed_ = true;
}

bool Ledger::promised_messages_delivered() const {
  return delivered_ == messages_.size() || messages_[delivered_]->index >= promised_;
}

bool Ledger::promised_stores_seen() const {
  return stores_seen_ == stores_.size() || stores_[stores_seen_]->index >= promised_;
}

void Ledger::check_memory(bool whole) {
  look();
  const auto intact = [this](uint32_t offset, uint32_t length) {
    return std::memcmp(remote() + offset, model() + offset, length) == 0;
  };
  for (const Operation* store : stores_) {
    if (store->seen) {
      SIM_REQUIRE(intact(store->offset, store->length), "%s takes effect twice",
                  name(*store).c_str());
    } else if (visible(*store)) {
      require_stores_before(store->index, *store, "is stored");
    }
  }
  SIM_REQUIRE(intact(0, kGuard), "endpoint %u stores outside its region", id_);
  SIM_REQUIRE(!whole || intact(0, remote_used_),
              "endpoint %u leaves memory unlike in-order execution", id_);
}

void Ledger::on_access(uint64_t address, size_t, bool writes) {
  const auto offset = static_cast<uint32_t>(address - reinterpret_cast<uintptr_t>(remote()));
  if (offset < kSize) return on_remote_access(offset, writes);
  const Operation* owner = find(buffers_, &Operation::local, offset - kSize);
  SIM_REQUIRE(owner && !owner->completed, "a NIC %s the buffer of %s after its completion",
              writes ? "writes" : "reads", owner ? name(*owner).c_str() : "nothing");
}

void Ledger::on_remote_access(uint32_t offset, bool writes) {
  SIM_REQUIRE(!revoked_, "a NIC reaches endpoint %u's region after its invalidation", id_);
  SIM_REQUIRE(!writes || !is_passed || !is_passed(),
              "a NIC places a cancelled put of endpoint %u after what followed it", id_);
  look();
  const Operation* owner = find(slots_, &Operation::offset, offset);
  if (!owner) return;
  require_stores_before(owner->fence, *owner, "passes a fence");
  if (writes) {
    SIM_REQUIRE(!owner->seen, "a NIC writes %s again after the target has seen its end",
                name(*owner).c_str());
  } else if (owner->stores()) {
    SIM_REQUIRE(owner->seen, "%s is read back while it may still be written again",
                name(*owner).c_str());
  } else {
    SIM_REQUIRE(owner->completed || owner->index >= gets_closed_,
                "%s is served after what had to wait for it", name(*owner).c_str());
  }
  gets_closed_ = std::max(gets_closed_, owner->fence);
}

void Ledger::on_bad_key(uint64_t) {
  SIM_REQUIRE(has_misuse(), "endpoint %u posts a stale key", id_);
}

}  // namespace sim
