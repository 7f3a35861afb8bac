#include "recovery/tcp_control.hpp"

#include <sys/socket.h>

#include "transport/random.hpp"

namespace rebound::recovery {
namespace {

using protocol::Greeting;
using protocol::Unreadable;

constexpr size_t kMaxCallers = 128;
constexpr Duration kCallerPatience = 10s;

class TcpCall final : public Call {
 public:
  TcpCall(Poller& poller, transport::Fd fd, const Greeting& greeting)
      : socket_(std::move(fd)), greeting_(greeting) {
    watch_.emplace(poller, socket_.fd(), EPOLLOUT, [this] {
      state = state == State::kDialing ? send() : receive();
      if (state > State::kUnanswered) watch_.reset();
    });
  }

 private:
  State send() {
    if (const int error = socket_.take_error()) {
      return error == ECONNREFUSED ? State::kRefused : State::kLost;
    }
    if (!socket_.send(greeting_)) return errno == EAGAIN ? State::kDialing : State::kLost;
    watch_->await(EPOLLIN);
    return State::kUnanswered;
  }

  State receive() {
    const auto result = socket_.receive();
    if (!result) return State::kLost;
    if (const auto* unreadable = std::get_if<Unreadable>(&*result)) {
      if (*unreadable == Unreadable::kIncomplete) return State::kUnanswered;
      return *unreadable == Unreadable::kGarbage ? State::kRefused : State::kIncompatible;
    }
    reply = std::get<Greeting>(*result);
    if (reply.type == Greeting::Type::kIncompatible) return State::kIncompatible;
    return reply.from.token == greeting_.to_token ? State::kAnswered : State::kRefused;
  }

  Socket socket_;
  Greeting greeting_;
  std::optional<Poller::Watch> watch_;
};

}  // namespace

TcpControl::TcpControl(Poller& poller, const protocol::Ip& host)
    : poller_(poller),
      listener_(Socket::listen(host)),
      address_{transport::random_number(), {host}, listener_.port(), {}} {}

void TcpControl::serve(Answer answer) {
  answer_ = std::move(answer);
  watch_.emplace(poller_, listener_.fd(), EPOLLIN, [this] { accept_callers(); });
}

std::unique_ptr<Call> TcpControl::call(const protocol::Ip& host, uint16_t port,
                                       const Greeting& greeting) {
  return std::make_unique<TcpCall>(poller_, Socket::connect(host, port), greeting);
}

// Idle connections make way for new ones, so they cannot keep a real handshake out.
void TcpControl::accept_callers() {
  for (size_t turn = 0; turn < kMaxCallers; ++turn) {
    const int fd = accept4(listener_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno == EAGAIN) return;
    if (fd < 0) {  // Most likely out of descriptors. The listener stays ready, so do not spin.
      if (!callers_.empty()) callers_.pop_front();
      watch_->await(0);
      deaf_until_ = poller_.now() + 10ms;
      return;
    }
    if (callers_.size() == kMaxCallers) callers_.pop_front();
    listen_to(callers_.emplace(callers_.end(), transport::Fd(fd, "accept"),
                               poller_.now() + kCallerPatience));
  }
}

void TcpControl::listen_to(std::list<Caller>::iterator caller) {
  if (const auto result = caller->socket.receive()) {
    if (const auto* greeting = std::get_if<Greeting>(&*result)) {
      caller->socket.send(greeting->to_token == address_.token
                              ? answer_(*greeting)
                              : Greeting{.type = Greeting::Type::kStranger});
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

Time TcpControl::step(Time now) {
  if (now >= deaf_until_) {
    watch_->await(EPOLLIN);
    deaf_until_ = kNever;
  }
  while (!callers_.empty() && callers_.front().expires <= now) callers_.pop_front();
  return callers_.empty() ? deaf_until_ : std::min(deaf_until_, callers_.front().expires);
}

}  // namespace rebound::recovery
