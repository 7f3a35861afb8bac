#include "mix.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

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

}  // namespace

Mix::Mix(uint32_t seed, Node& initiator, Node& target)
    : random_(seed),
      initiator_(initiator),
      target_(target),
      remote_(target, kRemoteSize),
      local_(initiator, kSlots * kRemoteSize, kSpoilt),
      ep_(initiator.connect(target.address())),
      model_(kRemoteSize),
      free_slots_(kSlots) {
  std::iota(free_slots_.begin(), free_slots_.end(), 0);
  target.on_message = [this](const uint8_t* data, size_t length, unsigned) {
    expect(!messages_.empty() && messages_.front() == Bytes(data, data + length), "a message");
    if (!messages_.empty()) messages_.pop_front();
    return UCS_OK;
  };
}

// It is called from callbacks, which may not throw.
void Mix::expect(bool holds, const char* what) {
  if (!holds && error_.empty()) error_ = std::string(what) + " is wrong";
}

Bytes Mix::noise(size_t length) {
  Bytes bytes(length);
  std::iota(bytes.begin(), bytes.end(), static_cast<uint8_t>(random_()));
  return bytes;
}

size_t Mix::take_slot() {
  const size_t slot = free_slots_.back();
  free_slots_.pop_back();
  const uint8_t* bytes = local_.data() + slot * kRemoteSize;
  expect(bytes[0] == kSpoilt && std::memcmp(bytes, bytes + 1, kRemoteSize - 1) == 0,
         "a buffer that had been given back");
  return slot;
}

void Mix::step() {
  if (!error_.empty()) throw std::runtime_error(error_);
  while (!operations_.empty() && operations_.front().done) operations_.pop_front();
  if (operations_.size() > 800) return;
  if (random_() % 50 == 0) {
    return check(random_() % 2 == 0 ? uct_ep_fence(ep_.get(), 0)
                                    : uct_iface_fence(initiator_.iface(), 0));
  }
  Operation& operation = add_operation();
  plan(operation);
  start_or_queue(operation);
}

void Mix::flood() {
  for (bool started = true; started; started = start_or_queue(operations_.back())) {
    plan_message(add_operation(), 3000);
  }
}

Mix::Operation& Mix::add_operation() {
  Operation& operation = operations_.emplace_back();
  operation.mix = this;
  operation.uct_pending_req_t::func = attempt;
  operation.uct_completion_t::func = [](uct_completion_t* completion) {
    auto& self = *static_cast<Operation*>(completion);
    self.mix->expect(!self.done && self.status == UCS_OK, "a completion");
    if (self.verify) self.verify();
    self.done = true;
  };
  operation.count = 1;
  return operation;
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
    operation.uct_completion_t::func(&operation);
  }
  return UCS_OK;
}

// Operations crowd into the first bytes, so that they overlap often.
void Mix::plan(Operation& operation) {
  const size_t offset = random_() % (random_() % 2 == 0 ? 128 : kRemoteSize / 2);
  const size_t length = 1 + random_() % (size_t{4} << random_() % 13);
  const uint64_t draw = random_() % 100;
  if (draw < 45 || free_slots_.empty()) return plan_message(operation, length / 2);
  if (draw < 65) return plan_put(operation, offset, length);
  if (draw < 77) return plan_get(operation, offset, length);
  if (draw < 88) return plan_atomic<uint32_t>(operation, offset & ~size_t{3});
  if (draw < 99) return plan_atomic<uint64_t>(operation, offset & ~size_t{7});
  plan_flush(operation);
}

void Mix::plan_message(Operation& operation, size_t length) {
  operation.data = noise(length);
  messages_.push_back(operation.data);
  operation.start = [this, way = random_() % 4](Operation& self) -> ssize_t {
    const uct_iov_t iov{self.data.data(), self.data.size(), nullptr, 0, 1};
    if (way == 0) return uct_ep_am_zcopy(ep_.get(), 0, nullptr, 0, &iov, 1, 0, &self);
    if (way == 1 || iov.length > 1024) return status_of_length(try_send(ep_.get(), self.data));
    if (way == 2 || iov.length < 8) return uct_ep_am_short_iov(ep_.get(), 0, &iov, 1);
    uint64_t header = 0;
    std::memcpy(&header, self.data.data(), 8);
    return uct_ep_am_short(ep_.get(), 0, header, self.data.data() + 8, iov.length - 8);
  };
}

void Mix::plan_put(Operation& operation, size_t offset, size_t length) {
  operation.data = noise(length);
  std::ranges::copy(operation.data, &model_[offset]);
  const uint64_t to = remote_.address(offset);
  if (length <= 8192 && random_() % 2 == 0) {
    operation.start = [=, this, packs = length > 1024 || random_() % 2 == 0](Operation& self) {
      return packs ? status_of_length(
                         uct_ep_put_bcopy(ep_.get(), pack, &self.data, to, remote_.key()))
                   : ssize_t{
                         uct_ep_put_short(ep_.get(), self.data.data(), length, to, remote_.key())};
    };
    return;
  }
  const size_t slot = take_slot();
  const size_t at = slot * kRemoteSize;
  std::ranges::copy(operation.data, local_.data() + at);
  // The second cut often falls within the tail.
  const size_t second = length - random_() % std::min<size_t>(length, 100);
  const size_t first = random_() % (second + 1);
  operation.start = [=, this](Operation& self) {
    const std::array iov{local_.iov(at, first), local_.iov(at + first, second - first),
                         local_.iov(at + second, length - second)};
    return uct_ep_put_zcopy(ep_.get(), iov.data(), iov.size(), to, remote_.key(), &self);
  };
  operation.verify = [=, this] {
    std::memset(local_.data() + at, kSpoilt, length);
    free_slots_.push_back(slot);
  };
}

void Mix::plan_get(Operation& operation, size_t offset, size_t length) {
  operation.data.assign(&model_[offset], &model_[offset + length]);
  const size_t slot = take_slot();
  uint8_t* into = local_.data() + slot * kRemoteSize;
  const uint64_t from = remote_.address(offset);
  operation.start = [=, this, bounces = length <= 8192 && random_() % 2 == 0](Operation& self) {
    const auto unpack = [](void* to, const void* data, size_t size) {
      std::memcpy(to, data, size);
    };
    if (bounces)
      return uct_ep_get_bcopy(ep_.get(), unpack, into, length, from, remote_.key(), &self);
    const size_t cut = from % length;
    const std::array iov{local_.iov(slot * kRemoteSize, cut),
                         local_.iov(slot * kRemoteSize + cut, length - cut)};
    return uct_ep_get_zcopy(ep_.get(), iov.data(), iov.size(), from, remote_.key(), &self);
  };
  operation.verify = [=, this, &operation] {
    expect(std::memcmp(into, operation.data.data(), length) == 0, "a get");
    std::memset(into, kSpoilt, length);
    free_slots_.push_back(slot);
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

  operation.start = [=, this, at = remote_.address(offset)](Operation& self) {
    uct_ep_h ep = ep_.get();
    const uct_rkey_t key = remote_.key();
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
  expect(remote_.bytes() == model_, "the target's memory");
  expect(std::ranges::all_of(operations_, &Operation::done), "the last flush");
  progress_until(nodes, [this] { return messages_.empty(); });
  if (!error_.empty()) throw std::runtime_error(error_);
}

}  // namespace uct_test
