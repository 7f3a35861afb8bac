#include "recovery/tcp_control.hpp"

#include "transport/random.hpp"

namespace rebound::recovery {
namespace {

using protocol::Greeting;
using protocol::Unreadable;

class TcpCall final : public Call {
 public:
  TcpCall(Poller& poller, transport::Fd fd, const Greeting& greeting)
      : socket_(std::move(fd)), greeting_(greeting) {
    watch_.emplace(poller, socket_.fd(), EPOLLOUT, [this] {
      state = state == State::kDialing ? send() : receive();
      if (state > State::kUnanswered) watch_.reset();
    });
  }

  bool delivered() const override { return socket_.all_acknowledged(); }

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
    socket_.reset_on_close();
    reply = std::get<Greeting>(*result);
    if (reply.type == Greeting::Type::kIncompatible) return State::kIncompatible;
    return reply.from.token == greeting_.to_token ? State::kAnswered : State::kRefused;
  }

  Socket socket_;
  Greeting greeting_;
  std::optional<Poller::Watch> watch_;
};

}  // namespace

TcpControl::TcpControl(std::shared_ptr<Listener> listener, const std::array<protocol::Ip, 2>& hosts)
    : listener_(std::move(listener)),
      address_{transport::random_number(), hosts, listener_->port(), {}} {
  listener_->expect(address_.token);
}

void TcpControl::serve(Answer answer) {
  listener_->serve(address_.token, std::move(answer));
}

std::unique_ptr<Call> TcpControl::call(const protocol::Ip& from, const protocol::Ip& host,
                                       uint16_t port, const Greeting& greeting) {
  return std::make_unique<TcpCall>(listener_->poller(), Socket::connect(from, host, port),
                                   greeting);
}

}  // namespace rebound::recovery
