#include "recovery/poller.hpp"

#include <array>

namespace rebound::recovery {
namespace {

constexpr Duration kLateWakeUp = 250ms;

}  // namespace

Poller::Watch::Watch(Poller& poller, int fd, uint32_t events, std::function<void()> ready)
    : poller_(poller), fd_(fd) {
  poller.control(EPOLL_CTL_ADD, fd, events);
  poller.watches_[fd] = std::move(ready);
}

Poller::Watch::~Watch() {
  epoll_ctl(poller_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  poller_.watches_.erase(fd_);
}

void Poller::control(int operation, int fd, uint32_t events) {
  epoll_event event{events, {.fd = fd}};
  transport::check(epoll_ctl(epoll_.get(), operation, fd, &event), "epoll_ctl");
}

Time Poller::now() {
  const Time reading = transport::Clock::now();
  const Duration passed = reading - std::exchange(last_reading_, reading);
  stopped_ += passed - std::min(passed, std::exchange(explicable_, longest_step_));
  return reading - stopped_;
}

void Poller::wait(Time deadline) {
  const Time before = now();
  const Duration sleep = std::clamp(deadline, before, before + 1h) - before;
  explicable_ = sleep + kLateWakeUp;
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(sleep).count();
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                               deadline == kNever ? -1 : static_cast<int>(timeout));
  now();
  for (int i = 0; i < count; ++i) {
    const auto found = watches_.find(events[i].data.fd);
    if (found == watches_.end()) continue;
    const auto ready = found->second;  // It may end its own watch.
    ready();
  }
}

}  // namespace rebound::recovery
