#include "cli/round.hpp"

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "cli/error.hpp"

namespace rebound::cli {
namespace {

namespace command = protocol::command;

constexpr std::chrono::milliseconds kBetweenScans{200};

// Calls beyond the hard limit wait for others to end.
void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Round::Round(const command::Words& request) : request_(command::pack(request)) {
  allow_many_descriptors();
}

// It ends with a scan that finds nothing new. Even the first can miss a process, as the kernel's
// table shifts while it is read.
bool Round::run_until(Clock::time_point deadline, int interrupt) {
  for (scan();;) {
    if (!listen_until(std::min(deadline, Clock::now() + kBetweenScans), interrupt)) return false;
    const bool heard_all = complete();
    if (!heard_all && Clock::now() >= deadline) return false;
    scan();
    if (heard_all && complete()) return true;
  }
}

void Round::scan() {
  const std::vector<Desk> desks = find_desks();
  // These are left for the next scan, however many calls are placed.
  const Descriptor spare[] = {Descriptor(dup(STDERR_FILENO)), Descriptor(dup(STDERR_FILENO))};
  std::set<decltype(calls_)::key_type> listed;
  for (const Desk& desk : desks) {
    Call& call = calls_[*listed.emplace(desk.network_id, desk.name).first];
    if (call.awaited() && !call.socket) place(desk, call);
  }
  std::erase_if(calls_, [&](const auto& entry) {
    return entry.second.awaited() && !entry.second.socket && !listed.contains(entry.first);
  });
}

void Round::place(const Desk& desk, Call& call) const {
  if (!call.owner) call.pid = desk.pid;
  try {
    Descriptor socket = dial(desk, call.as_owner ? call.owner : std::nullopt);
    ucred listener{};
    socklen_t size = sizeof listener;
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &listener, &size) != 0) {
      throw_errno("cannot tell its owner");
    }
    if (listener.pid != 0) call.pid = listener.pid;  // It may be in another PID namespace.
    call.owner = listener.uid;
    call.obstacle.clear();
    call.ignored = !command::may_command(geteuid(), listener.uid);
    if (call.ignored) return;
    // If this fails, the process has refused or ended, and reading tells which.
    send(socket.get(), request_.data(), request_.size(), MSG_NOSIGNAL);
    call.socket = std::move(socket);
  } catch (const std::system_error& error) {
    call.obstacle = error.what();
    const std::error_code code = error.code();
    // With no connection to tell the owner, the guess has to. A refusal means that it has ended.
    // An owner that cannot be acted as is outside this user namespace.
    call.ignored = code == std::errc::connection_refused ||
                   (call.as_owner && code == std::errc::invalid_argument) ||
                   (!call.owner && kill(desk.pid, 0) != 0 && errno == EPERM);
    if (code == std::errc::operation_not_permitted || code == std::errc::permission_denied) {
      call.reply = {command::kFailed, error.what()};
    }
  }
}

// Without a reply, the next scan calls again unless the process has ended.
void Round::hear(Call& call) {
  static char packet[command::kMaxReply];
  const ssize_t got = recv(call.socket.get(), packet, sizeof packet, 0);
  // A process that refuses leaves the request unread, and that error comes before its reply.
  if (got < 0 && (errno == EAGAIN || errno == ECONNRESET)) return;
  call.socket = Descriptor();
  if (got <= 0) return;
  call.reply = command::unpack({packet, static_cast<size_t>(got)});
  if (call.reply.empty()) call.reply = {command::kUnsupported};
  // From inside a user namespace, root looks like any outsider.
  if (call.reply[0] == command::kRefused && geteuid() == 0 && !std::exchange(call.as_owner, true)) {
    call.reply.clear();
  }
}

// False if it is interrupted.
bool Round::listen_until(Clock::time_point deadline, int interrupt) {
  while (!complete()) {
    std::vector<pollfd> events{{interrupt, POLLIN}};
    std::vector<Call*> open;
    for (auto& [name, call] : calls_) {
      if (!call.socket) continue;
      events.push_back({call.socket.get(), POLLIN});
      open.push_back(&call);
    }
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (poll(events.data(), events.size(), static_cast<int>(std::max<long>(left, 0))) < 0) {
      if (errno != EINTR) throw_errno("poll");
    }
    for (size_t i = 0; i < open.size(); ++i) {
      if (events[i + 1].revents != 0) hear(*open[i]);
    }
    if (events[0].revents != 0) return complete();
    if (left <= 0) break;
  }
  return true;
}

bool Round::complete() const {
  return std::ranges::none_of(calls_, [](const auto& entry) { return entry.second.awaited(); });
}

std::vector<Round::Answer> Round::answers() const {
  std::vector<Answer> answers;
  for (const auto& [name, call] : calls_) {
    if (!call.ignored) answers.push_back(call);
  }
  std::ranges::sort(answers, {}, &Answer::pid);
  return answers;
}

}  // namespace rebound::cli
