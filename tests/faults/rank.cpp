#include "rank.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <stdexcept>

namespace fault_test {

void require(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

void Rank::serve(int orders) {
  for (int idle_turns = 0;;) {
    idle_turns = take_turn() ? 0 : idle_turns + 1;
    // The module treats a program that polls differently, so one rank does for a while.
    const bool polls = each_turn || idle_turns <= (index == 0 ? 50 : 0);
    if (polls && idle_turns > 0) sched_yield();
    std::array<pollfd, 2> events{{{orders, POLLIN}, {node_ && !polls ? node_->arm() : -1, POLLIN}}};
    poll(events.data(), events.size(), !polls && (!node_ || events[1].fd >= 0) ? -1 : 0);
    if (events[0].revents == 0) continue;

    Order order{};
    require(recv(orders, &order, sizeof order, 0) == sizeof order, "the orders have ended");
    order.run(*this, order.bytes.data());
    send(orders, &order, sizeof order, MSG_NOSIGNAL);
    idle_turns = 0;
  }
}

// Returns whether anything happened.
bool Rank::take_turn() {
  if (!node_) return false;
  bool busy = false;
  for (auto& [far, mix] : mixes) {
    mix.verify();
    for (int steps = 0; flowing && steps < 16 && mix.step(); ++steps) busy = true;
  }
  if (each_turn) each_turn();
  return node_->progress() != 0 || busy;
}

void Rank::open(bool handles_errors) {
  node_ = std::make_unique<Node>(Node::Options{.handles_errors = handles_errors});
  for (int far = 0; far < size_; ++far) {
    if (far == index) continue;
    lanes_[far][index].id = static_cast<uint8_t>(1 + far);
    targets_.emplace_back(*node_, lanes_[far][index]);
  }
}

void Rank::connect() {
  for (int far = 0; far < size_; ++far) {
    if (far != index) mixes.try_emplace(far, std::random_device()(), *node_, lane_to(far));
  }
}

void Rank::finish() {
  flowing = false;
  for (auto& [far, mix] : mixes) mix.finish({node_.get()});
}

void Rank::close() {
  each_turn = nullptr;
  extra.reset();
  mixes.clear();
  memories.clear();
  targets_.clear();
  node_.reset();
}

}  // namespace fault_test
