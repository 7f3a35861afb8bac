#include "recovery/desk.hpp"

#include <array>

#include "transport/fork.hpp"
#include "transport/random.hpp"

namespace rebound::recovery {
namespace {

namespace command = protocol::command;
using transport::check;
using transport::Fd;

// An abstract name goes with the process, and nobody can take a random one first.
Fd open_desk() {
  const command::Address address(std::string(command::kNamePrefix) + std::to_string(getpid()) +
                                 '-' + std::to_string(transport::random_number()));
  const transport::NoFork no_fork;
  Fd fd(socket(AF_UNIX, command::kSocketType, 0), "socket");
  check(bind(fd.get(), address.get(), address.size()), "bind");
  check(listen(fd.get(), SOMAXCONN), "listen");
  return fd;
}

// A new connection always has room for one packet, and a caller that has left needs none.
void reply(const Fd& socket, const command::Words& words) {
  const std::string packet = command::pack(words);
  send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
}

}  // namespace

// The watch is for edges, so that a caller who cannot be accepted does not make the thread spin.
Desk::Desk(Poller& poller, Clerk clerk)
    : poller_(poller),
      clerk_(std::move(clerk)),
      socket_(open_desk()),
      watch_(poller, socket_.get(), EPOLLIN | EPOLLET, [this] { accept_callers(); }) {}

// Only a few at a time, so that a crowd cannot hold recovery up.
void Desk::accept_callers() {
  accept_at_ = poller_.now();
  for (size_t turn = 0; turn < kMaxCallers; ++turn) {
    std::optional<transport::NoFork> no_fork(std::in_place);
    const int fd = accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
      accept_at_ = errno == EAGAIN ? kNever : accept_at_ + 100ms;
      return;
    }
    Fd accepted(fd, "accept");
    no_fork.reset();
    admit(std::move(accepted));
  }
}

// The oldest makes way, and calls again if it still cares.
void Desk::admit(Fd socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      !command::may_command(peer.uid, owner_)) {
    return reply(socket, {command::kRefused});
  }
  if (callers_.size() == kMaxCallers) callers_.pop_front();
  const auto caller = callers_.emplace(callers_.end());
  caller->socket = std::move(socket);
  caller->watch.emplace(poller_, caller->socket.get(), EPOLLIN,
                        [this, caller] { listen_to(caller); });
  listen_to(caller);  // Now, so that a process that was stopped obeys in the order of the calls.
}

void Desk::listen_to(std::list<Caller>::iterator caller) {
  std::array<char, command::kMaxRequest> packet;
  const ssize_t got = recv(caller->socket.get(), packet.data(), packet.size(), MSG_TRUNC);
  if (got < 0 && errno == EAGAIN) return;
  if (got <= 0 || caller->outcome) {
    callers_.erase(caller);
    return;
  }
  const auto length = static_cast<size_t>(got);
  const Words request = command::unpack({packet.data(), length <= packet.size() ? length : 0});
  try {
    caller->outcome = request.empty() ? at_once({command::kUnsupported}) : clerk_(request);
  } catch (const std::exception& error) {
    caller->outcome = at_once({command::kFailed, error.what()});
  }
}

Time Desk::step(Time now) {
  const bool overdue = now >= accept_at_;
  Time next = overdue ? now : kNever;
  callers_.remove_if([&](const Caller& caller) {
    if (!caller.outcome) return false;
    const std::optional<Words> words = caller.outcome(now);
    if (words) reply(caller.socket, *words);
    if (!words) next = std::min<Time>(next, now + 20ms);
    return words.has_value();
  });
  if (overdue) accept_callers();  // What they ask for takes effect in the next step.
  return std::min(next, accept_at_);
}

}  // namespace rebound::recovery
