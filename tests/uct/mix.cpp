#include "mix.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "emulator/probe.hpp"

namespace uct_test {
namespace {

constexpr uint8_t kSpoilt = 0xdd;

size_t pack(void* to, void* from) {
  const Bytes& bytes = *static_cast<Bytes*>(from);
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(to));
  return bytes.size();
}

// A buffered call returns a length, which must not be taken for a status.
ssize_t status_of_length(ssize_t length) {
  return std::min<ssize_t>(length, UCS_OK);
}

template <class Word>
Word apply(unsigned opcode, Word old, Word value, Word expected) {
  const std::array<Word, 6> results{
      static_cast<Word>(old + value), old & value, old | value, old ^ value, value,
      old == expected ? value : old};
  return results[opcode];
}

// No two words are alike, so data that is stale or shifted shows.
Bytes noise(uint64_t seed, size_t length) {
  Bytes bytes(length + 8);
  for (size_t at = 0; at < length; at += 8) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    const uint64_t word = seed ^ seed >> 32;
    std::memcpy(&bytes[at], &word, 8);
  }
  bytes.resize(length);
  return bytes;
}

Bytes message(uint64_t number, size_t length) {
  return noise(number << 16 | length, length);
}

}  // namespace

Target::Target(const Node& node, Lane& lane)
    : node_(node), lane_(lane), memory_(node, lane.memory.data(), Lane::kSize) {
  lane.address = node.address();
  lane.key = memory_.packed_key();
  const auto receive = [](void* argument, void* data, size_t length, unsigned) {
    auto& self = *static_cast<Lane*>(argument);
    if (std::memcmp(message(self.received, length).data(), data, length) != 0) {
      self.wrong_message = true;
    }
    ++self.received;
    return UCS_OK;
  };
  check(uct_iface_set_am_handler(node.iface(), lane.id, receive, &lane, 0));
}

Target::~Target() {
  uct_iface_set_am_handler(node_.iface(), lane_.id, nullptr, nullptr, 0);
}

Mix::Mix(uint32_t seed, Node& initiator, Node& target)
    : random_(seed),
      initiator_(initiator),
      own_lane_(std::make_unique<Lane>()),
      lane_(*own_lane_),
      own_target_(std::in_place, target, lane_) {
  connect();
}

Mix::Mix(uint32_t seed, Node& initiator, Lane& lane)
    : random_(seed), initiator_(initiator), lane_(lane) {
  connect();
}

void Mix::connect() {
  key_ = unpack(initiator_, lane_.key);
  ep_ = initiator_.connect(lane_.address);
  model_.resize(Lane::kSize);
  std::memset(local_.data(), kSpoilt, kLocalSize);
  for (size_t slot = 0; slot < kSlots; ++slot) {
    free_slots_.push_back({local_.data() + slot * kSlotSize, 1});
    hns_emu::forbid(free_slots_.back().bytes, kSlotSize);
  }
}

// Destroying the endpoint completes what is left, which gives the last buffers back.
Mix::~Mix() {
  ep_.reset();
  hns_emu::allow(local_.data(), kLocalSize);
}

// It is called from callbacks, which may not throw.
void Mix::expect(bool holds, const char* what) {
  if (!holds && error_.empty()) error_ = std::string(what) + " is wrong";
}

void Mix::verify() {
  expect(!lane_.wrong_message, "a message");
  if (failure_ != UCS_OK && !may_fail_) check(failure_);
  if (!error_.empty()) throw std::runtime_error(error_);
}

bool Mix::idle() const {
  return std::ranges::all_of(operations_, &Operation::done);
}

// Returns its offset.
size_t Mix::take_slot(Operation& operation) {
  const auto [bytes, used] = free_slots_.back();
  free_slots_.pop_back();
  expect(bytes[0] == kSpoilt && std::memcmp(bytes, bytes + 1, used - 1) == 0,
         "a buffer that had been given back");
  hns_emu::allow(bytes, kSlotSize);
  operation.slot = bytes;
  return bytes - local_.data();
}

bool Mix::step() {
  verify();
  while (!operations_.empty() && operations_.front().done) operations_.pop_front();
  if (operations_.size() > 800 || failure_ != UCS_OK) return false;
  if (random_() % 50 == 0) {
    check(random_() % 2 == 0 ? uct_ep_fence(ep_.get(), 0) : uct_iface_fence(initiator_.iface(), 0));
    return true;
  }
  Operation& operation = add_operation();
  plan(operation);
  start_or_queue(operation);
  return true;
}

void Mix::flood() {
  do {
    plan_message(add_operation(), 3000);
  } while (start_or_queue(operations_.back()) && failure_ == UCS_OK);
}

Mix::Operation& Mix::add_operation() {
  Operation& operation = operations_.emplace_back();
  operation.mix = this;
  operation.uct_pending_req_t::func = attempt;
  operation.uct_completion_t::func = [](uct_completion_t* completion) {
    auto& self = *static_cast<Operation*>(completion);
    self.mix->lane_.completed += self.status == UCS_OK;
    self.mix->complete(self);
  };
  operation.count = 1;
  return operation;
}

void Mix::complete(Operation& operation) {
  expect(!std::exchange(operation.done, true), "the number of completions");
  if (operation.status != UCS_OK) {
    expect(failure_ == UCS_OK || failure_ == operation.status, "the status of a failure");
    failure_ = operation.status;
  } else if (operation.verify) {
    operation.verify();
  }
  if (!operation.slot) return;
  hns_emu::forbid(operation.slot, kSlotSize);
  std::memset(operation.slot, kSpoilt, operation.data.size());
  free_slots_.push_back({operation.slot, operation.data.size()});
}

bool Mix::start_or_queue(Operation& operation) {
  while (attempt(&operation) == UCS_ERR_NO_RESOURCE) {
    if (uct_ep_pending_add(ep_.get(), &operation, 0) == UCS_OK) return false;
  }
  return true;
}

ucs_status_t Mix::attempt(uct_pending_req_t* request) {
  auto& operation = *static_cast<Operation*>(request);
  const auto status = static_cast<ucs_status_t>(operation.start(operation));
  if (status == UCS_ERR_NO_RESOURCE) return status;
  if (status != UCS_INPROGRESS) {
    operation.status = status;
    operation.mix->complete(operation);
  }
  return UCS_OK;
}

// Operations crowd into the first bytes, so that they overlap often.
void Mix::plan(Operation& operation) {
  const size_t offset = random_() % (random_() % 2 == 0 ? 128 : Lane::kSize - kSlotSize);
  const size_t most = random_() % 32 == 0 ? kSlotSize : size_t{4} << random_() % 13;
  const size_t length = 1 + random_() % most;
  const uint64_t draw = random_() % 100;
  if (draw < 45 || free_slots_.empty()) return plan_message(operation, length / 2 % 8193);
  if (draw < 65) return plan_put(operation, offset, length);
  if (draw < 77) return plan_get(operation, offset, length);
  if (draw < 88) return plan_atomic<uint32_t>(operation, offset & ~size_t{3});
  if (draw < 99) return plan_atomic<uint64_t>(operation, offset & ~size_t{7});
  plan_flush(operation);
}

void Mix::plan_message(Operation& operation, size_t length) {
  operation.data = message(messages_++, length);
  operation.start = [this, way = random_() % 4](Operation& self) -> ssize_t {
    uct_ep_h ep = ep_.get();
    const uct_iov_t iov{self.data.data(), self.data.size(), nullptr, 0, 1};
    if (way == 0) return uct_ep_am_zcopy(ep, lane_.id, nullptr, 0, &iov, 1, 0, &self);
    if (way == 1 || iov.length > 1024) return status_of_length(try_send(ep, self.data, lane_.id));
    if (way == 2 || iov.length < 8) return uct_ep_am_short_iov(ep, lane_.id, &iov, 1);
    uint64_t header = 0;
    std::memcpy(&header, self.data.data(), 8);
    return uct_ep_am_short(ep, lane_.id, header, self.data.data() + 8, iov.length - 8);
  };
  operation.verify = [this] { ++lane_.accepted; };
}

void Mix::plan_put(Operation& operation, size_t offset, size_t length) {
  operation.data = noise(random_(), length);
  std::ranges::copy(operation.data, &model_[offset]);
  const uint64_t to = remote(offset);
  if (length <= 8192 && random_() % 2 == 0) {
    operation.start = [=, this, packs = length > 1024 || random_() % 2 == 0](Operation& self) {
      return packs ? status_of_length(uct_ep_put_bcopy(ep_.get(), pack, &self.data, to, key_->rkey))
                   : ssize_t{uct_ep_put_short(ep_.get(), self.data.data(), length, to, key_->rkey)};
    };
    return;
  }
  const size_t at = take_slot(operation);
  std::ranges::copy(operation.data, local_.data() + at);
  // The second cut often falls within the tail.
  const size_t second = length - random_() % std::min<size_t>(length, 100);
  const size_t first = random_() % (second + 1);
  operation.start = [=, this](Operation& self) {
    const std::array iov{local_.iov(at, first), local_.iov(at + first, second - first),
                         local_.iov(at + second, length - second)};
    return uct_ep_put_zcopy(ep_.get(), iov.data(), iov.size(), to, key_->rkey, &self);
  };
}

void Mix::plan_get(Operation& operation, size_t offset, size_t length) {
  operation.data.assign(&model_[offset], &model_[offset + length]);
  const size_t at = take_slot(operation);
  uint8_t* into = operation.slot;
  const uint64_t from = remote(offset);
  operation.start = [=, this, bounces = length <= 8192 && random_() % 2 == 0](Operation& self) {
    const auto unpack = [](void* to, const void* data, size_t size) {
      std::memcpy(to, data, size);
    };
    if (bounces) return uct_ep_get_bcopy(ep_.get(), unpack, into, length, from, key_->rkey, &self);
    const size_t cut = from % length;
    const std::array iov{local_.iov(at, cut), local_.iov(at + cut, length - cut)};
    return uct_ep_get_zcopy(ep_.get(), iov.data(), iov.size(), from, key_->rkey, &self);
  };
  operation.verify = [=, this, &operation] {
    expect(std::memcmp(into, operation.data.data(), length) == 0, "a get");
  };
}

template <class Word>
void Mix::plan_atomic(Operation& operation, size_t offset) {
  const auto opcode = static_cast<uct_atomic_op_t>(random_() % 6);
  const bool fetches = opcode >= UCT_ATOMIC_OP_SWAP || random_() % 2 == 0;
  Word old = 0;
  std::memcpy(&old, &model_[offset], sizeof old);
  const auto value = static_cast<Word>(random_());
  const auto expected = static_cast<Word>(old + random_() % 2);
  const Word result = apply(opcode, old, value, expected);
  std::memcpy(&model_[offset], &result, sizeof result);

  operation.start = [=, this, at = remote(offset)](Operation& self) {
    uct_ep_h ep = ep_.get();
    const uct_rkey_t key = key_->rkey;
    auto* fetched = reinterpret_cast<Word*>(self.fetched.data());
    const bool swaps = opcode == UCT_ATOMIC_OP_CSWAP;
    if constexpr (sizeof(Word) == 4) {
      if (!fetches) return uct_ep_atomic32_post(ep, opcode, value, at, key);
      return swaps ? uct_ep_atomic_cswap32(ep, expected, value, at, key, fetched, &self)
                   : uct_ep_atomic32_fetch(ep, opcode, value, fetched, at, key, &self);
    } else {
      if (!fetches) return uct_ep_atomic64_post(ep, opcode, value, at, key);
      return swaps ? uct_ep_atomic_cswap64(ep, expected, value, at, key, fetched, &self)
                   : uct_ep_atomic64_fetch(ep, opcode, value, fetched, at, key, &self);
    }
  };
  if (!fetches) return;
  operation.verify = [this, old, &operation] {
    expect(std::memcmp(operation.fetched.data(), &old, sizeof old) == 0, "a fetched value");
  };
}

void Mix::plan_flush(Operation& operation) {
  operation.start = [this](Operation& self) { return uct_ep_flush(ep_.get(), 0, &self); };
  operation.verify = [this, &operation] {
    for (auto earlier = operations_.begin(); &*earlier != &operation; ++earlier) {
      expect(earlier->done, "the order of a flush");
    }
  };
}

// The flush alone must bring the memory up to date.
void Mix::finish(const Nodes& nodes) {
  check(flush(nodes, ep_.get()));
  expect(std::ranges::equal(lane_.memory, model_), "the target's memory");
  expect(idle(), "the last flush");
  progress_until(nodes, [this] { return lane_.received >= messages_; });
  expect(lane_.received == messages_, "the number of messages");
  verify();
  operations_.clear();
}

}  // namespace uct_test
