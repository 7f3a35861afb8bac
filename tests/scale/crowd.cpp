#include "crowd.hpp"

#include <poll.h>

#include <cstring>
#include <optional>

#include "emulator/probe.hpp"

namespace scale_test {
namespace {

constexpr int kOperations = 5;
constexpr int kCompletions = 3;

// No two words of any slot or round are alike. The first names the slot.
Square::Block pattern(size_t slot, uint64_t round) {
  Square::Block block{slot};
  for (size_t i = 1; i < block.size(); ++i) {
    block[i] = (slot << 40 | round << 8 | i) * 0x9e3779b97f4a7c15;
  }
  return block;
}

size_t message_size(size_t slot, uint64_t round) {
  return 16 + (slot * 7 + round * 61) % (sizeof(Square::Block) - 15);
}

void receive(Square& square, const uint8_t* data, size_t length) {
  uint64_t slot = 0;
  std::memcpy(&slot, data, sizeof slot);
  std::atomic<uint64_t>& received = square.slots[slot % square.slots.size()].received;
  if (length != message_size(slot, received) ||
      std::memcmp(data, pattern(slot, received).data(), length) != 0) {
    square.wrong_message = true;
  }
  ++received;
}

uint64_t address_of(const auto& field) {
  return reinterpret_cast<uintptr_t>(&field);
}

}  // namespace

Talk::Talk(Square& square, const Node& node, const Memory& memory, const Square::Card& far)
    : square_(square),
      slot_(square.slots.at(square.slots_taken++)),
      memory_(memory),
      key_(unpack(node, far.key)),
      ep_(node.connect(far.address)) {
  slot_.received = slot_.sum = 0;
}

ssize_t Talk::start(int operation) {
  uct_ep_h ep = ep_.get();
  const uct_rkey_t key = key_->rkey;
  const auto iov = [&](const Square::Block& block) {
    return memory_.iov(address_of(block) - memory_.address(), sizeof block);
  };
  const size_t slot = &slot_ - square_.slots.data();
  switch (operation) {
    case 0: {
      slot_.source = pattern(slot, round_);
      completion_.count = kCompletions;
      const uct_iov_t message{slot_.source.data(), message_size(slot, round_), nullptr, 0, 1};
      return uct_ep_am_short_iov(ep, 0, &message, 1);
    }
    case 1:
      return uct_ep_put_short(ep, &slot_.source[1], sizeof slot_.word, address_of(slot_.word), key);
    case 2: {
      const uct_iov_t from = iov(slot_.source);
      return uct_ep_put_zcopy(ep, &from, 1, address_of(slot_.target), key, &completion_);
    }
    case 3:
      return uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &fetched_, address_of(slot_.sum), key,
                                   &completion_);
    default: {
      const uct_iov_t into = iov(slot_.copy);
      return uct_ep_get_zcopy(ep, &into, 1, address_of(slot_.target), key, &completion_);
    }
  }
}

bool Talk::step() {
  for (; started_ < kOperations; ++started_) {
    const auto status = static_cast<ucs_status_t>(start(started_));
    if (status == UCS_ERR_NO_RESOURCE) return false;
    if (status != UCS_INPROGRESS) check(status);
  }
  check(completion_.status);
  if (completion_.count > 0 || slot_.received <= round_) return false;

  expect(completion_.done(), "an operation completed twice");
  expect(!square_.wrong_message && slot_.received == round_ + 1, "a message is wrong");
  expect(slot_.word == slot_.source[1] && slot_.target == slot_.source, "a put is wrong");
  expect(slot_.copy == slot_.source, "a get is wrong");
  expect(fetched_ == round_ && slot_.sum == round_ + 1, "an atomic is wrong");
  ++round_;
  started_ = 0;
  return true;
}

Host::Host(Square& square, const Group& group) : square_(square) {
  for (size_t i = 0; i < group.count; ++i) {
    Node& node =
        owned_.emplace_back(Node::Options{.port = group.ports[i % group.ports.size()].c_str()});
    node.on_message = [&square](const uint8_t* data, size_t length, unsigned) {
      receive(square, data, length);
      return UCS_OK;
    };
    nodes_.push_back(&node);
    Square::Card& card = square.cards.at(group.first + i);
    card.address = node.address();
    card.key = memories_.emplace_back(node, &square.slots, sizeof square.slots).packed_key();
    card.ready = true;
  }
}

Talks Host::call(const Group& far) {
  Talks talks;
  for (size_t i = 0; i < far.count; ++i) {
    const Square::Card& card = square_.cards.at(far.first + i);
    await([&] { return card.ready.load(); });
    for (size_t own = 0; own < owned_.size(); ++own) {
      talks.push_back(&talks_.emplace_back(square_, owned_[own], memories_[own], card));
    }
  }
  return talks;
}

void Host::serve(const std::function<bool()>& done, int bell) const {
  std::vector<pollfd> events(nodes_.size(), {-1, POLLIN, POLLIN});
  events.push_back({bell, POLLIN});
  for (;;) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (events[i].revents == 0) continue;
      while (nodes_[i]->progress() != 0 || (events[i].fd = nodes_[i]->arm()) < 0) {
      }
    }
    if (done()) return;
    poll(events.data(), events.size(), -1);
  }
}

std::list<Child> serve_elsewhere(Square& square, const Group& group) {
  constexpr size_t kEach = 25;
  std::list<Child> processes;
  for (size_t done = 0; done < group.count; done += kEach) {
    const Group part{group.first + done, std::min(kEach, group.count - done), group.ports};
    processes.emplace_back([&] { Host(square, part).serve(); });
  }
  return processes;
}

void run_round(const Nodes& nodes, const Talks& talks, size_t at_once,
               const std::function<void()>& meanwhile) {
  Talks busy;
  auto next = talks.begin();
  progress_until(nodes, [&] {
    while (next != talks.end() && busy.size() < at_once) busy.push_back(*next++);
    std::erase_if(busy, [](Talk* talk) { return talk->step(); });
    meanwhile();
    return next == talks.end() && busy.empty();
  });
}

void begin_reset(const Group& group) {
  const std::string& port = group.ports[0];
  hns_emu::strike("reset", port.substr(0, port.find(':')), 600'000);
}

void run_round_through_reset(const Nodes& nodes, const Talks& talks,
                             const std::function<void()>& meanwhile) {
  std::optional<Clock::time_point> hurry_at;
  run_round(nodes, talks, SIZE_MAX, [&] {
    if (!hurry_at) hurry_at = Clock::now() + 50ms;
    if (Clock::now() > *hurry_at) {
      hns_emu::hurry();
      hurry_at = Clock::time_point::max();
    }
    meanwhile();
  });
  hns_emu::hurry();
  hns_emu::await_calm();
}

}  // namespace scale_test
