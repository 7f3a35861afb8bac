#pragma once

#include <optional>

#include "recovery/log.hpp"
#include "recovery/poller.hpp"
#include "transport/news.hpp"

namespace rebound::recovery {

// Listens to the kernel while recovery waits, so that a long back-off ends when its cause does,
// and while channels have somewhere to go if a port fails.
class Lookout {
 public:
  using Topic = transport::News::Topic;

  explicit Lookout(Poller& poller) : poller_(poller) {}

  // Says what recovery waits for now. Returns when to call it again at the latest.
  Time step(std::optional<Topic> topic, bool at_once, Time now) {
    if (std::exchange(topic_, topic) != topic) change_at_ = at_once ? now : now + kDelay;
    if (now < change_at_) return change_at_;
    change_at_ = kNever;
    watch_.reset();
    news_.reset();
    if (!topic) return kNever;
    listen(*topic);
    heard_ = true;  // It may have been just before.
    return now;
  }

  // Whether there has been news since the last call.
  bool take() { return std::exchange(heard_, false); }

 private:
  // Until then retries are a millisecond apart, and a quick recovery has better things to do.
  static constexpr Duration kDelay = 32ms;

  void listen(Topic topic) try {
    watch_.emplace(poller_, news_.emplace(topic).fd(), EPOLLIN,
                   [this] { heard_ = news_->take() || heard_; });
  } catch (const std::system_error& error) {
    REBOUND_LOG(DIAG, std::string("recovery goes on by retries alone: ") + error.what());
  }

  Poller& poller_;
  std::optional<Topic> topic_;
  Time change_at_ = kNever;
  std::optional<transport::News> news_;
  std::optional<Poller::Watch> watch_;
  bool heard_ = false;
};

}  // namespace rebound::recovery
