#include "recovery/listener.hpp"

#include <sys/socket.h>

#include "transport/fork.hpp"

namespace rebound::recovery {

using protocol::Greeting;
using protocol::Unreadable;

void Listener::serve(uint64_t token, Control::Answer answer) {
  while (watches_.size() < sockets_.size()) {
    const Socket& socket = sockets_[watches_.size()];
    watches_.emplace_back(poller_, socket.fd(), EPOLLIN,
                          [this, &socket] { accept_callers(socket); });
  }
  const std::lock_guard lock(mutex_);
  answers_[token] = std::move(answer);
}

void Listener::expect(uint64_t token) {
  const std::lock_guard lock(mutex_);
  answers_[token] = [token](const Greeting&) {
    return Greeting{.type = Greeting::Type::kWait, .from = {.token = token}};
  };
}

void Listener::withdraw(uint64_t token) {
  const std::lock_guard lock(mutex_);
  answers_.erase(token);
}

Greeting Listener::answer(const Greeting& greeting) {
  std::unique_lock lock(mutex_);
  const auto found = answers_.find(greeting.to_token);
  if (found == answers_.end()) return {.type = Greeting::Type::kStranger};
  const Control::Answer reply = found->second;
  lock.unlock();
  return reply(greeting);
}

// Idle connections make way for new ones, so they cannot keep a real handshake out.
void Listener::accept_callers(const Socket& socket) {
  for (size_t turn = 0; turn < kMaxCallers; ++turn) {
    std::optional<transport::NoFork> no_fork(std::in_place);
    const int fd = accept4(socket.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno == EAGAIN) return;
    if (fd < 0) {  // Most likely out of descriptors. The listener stays ready, so do not spin.
      if (!callers_.empty()) callers_.pop_front();
      await(0);
      deaf_until_ = poller_.now() + 10ms;
      return;
    }
    transport::Fd accepted(fd, "accept");
    no_fork.reset();
    if (callers_.size() == kMaxCallers) callers_.pop_front();
    listen_to(
        callers_.emplace(callers_.end(), std::move(accepted), poller_.now() + kCallerPatience));
  }
}

void Listener::listen_to(std::list<Caller>::iterator caller) {
  if (const auto result = caller->socket.receive()) {
    if (const auto* greeting = std::get_if<Greeting>(&*result)) {
      caller->socket.send(answer(*greeting));
    } else if (std::get<Unreadable>(*result) == Unreadable::kIncompatible) {
      caller->socket.send({.type = Greeting::Type::kIncompatible});
    } else if (std::get<Unreadable>(*result) == Unreadable::kIncomplete) {
      if (caller->watch) return;
      caller->watch.emplace(poller_, caller->socket.fd(), EPOLLIN,
                            [this, caller] { listen_to(caller); });
      return;
    }
  }
  callers_.erase(caller);
}

void Listener::await(uint32_t events) {
  for (Poller::Watch& watch : watches_) watch.await(events);
}

Time Listener::step(Time now) {
  if (now >= deaf_until_) {
    await(EPOLLIN);
    deaf_until_ = kNever;
  }
  while (!callers_.empty() && callers_.front().expires <= now) callers_.pop_front();
  return callers_.empty() ? deaf_until_ : std::min(deaf_until_, callers_.front().expires);
}

}  // namespace rebound::recovery
