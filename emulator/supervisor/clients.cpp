#include "supervisor/clients.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "nic/lifetime.hpp"
#include "supervisor/system.hpp"
#include "supervisor/worker.hpp"

namespace hns_emu {

Clients::Clients(const std::filesystem::path& socket)
    : listener_(check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot create a socket")),
      poller_(check(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set")),
      stop_signal_(check(eventfd(0, EFD_CLOEXEC), "cannot create an eventfd")) {
  sockaddr_un& address = fabric().socket;
  if (socket.native().size() >= sizeof address.sun_path) {
    throw std::runtime_error("TMPDIR is too long to hold the socket " + socket.string());
  }
  address.sun_family = AF_UNIX;
  socket.native().copy(address.sun_path, sizeof address.sun_path);
  const std::string what = "cannot listen on " + socket.string();
  check(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), what);
  check(listen(listener_.get(), SOMAXCONN), what);
  watch(EPOLL_CTL_ADD, listener_.get(), EPOLLIN);
  watch(EPOLL_CTL_ADD, stop_signal_.get(), EPOLLIN);

  server_ = start_thread([this](const std::stop_token& stop) { serve(stop); });
  interrupter_ =
      start_worker(fabric().interrupts, [this](uint32_t slot) { return interrupt(slot); });
}

void Clients::serve(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(stop_signal_.get(), 1); });
  while (!stop.stop_requested()) {
    epoll_event event{};
    if (epoll_wait(poller_.get(), &event, 1, -1) != 1) continue;
    const int fd = event.data.fd;
    if (fd == listener_.get()) {
      accept_connection();
    } else if (const auto process = processes_.extract(fd)) {
      reclaim_process(process.mapped().pid);
    } else {
      attend_connection(fd);
    }
  }
}

void Clients::watch(int operation, int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  check(epoll_ctl(poller_.get(), operation, fd, &event), "cannot watch a descriptor");
}

void Clients::accept_connection() {
  UniqueFd socket(check(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK),
                        "cannot accept a connection"));
  const int fd = socket.get();
  ucred peer{};
  socklen_t size = sizeof peer;
  check(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size), "cannot identify a process");
  watch_process(peer.pid);
  watch(EPOLL_CTL_ADD, fd, EPOLLIN);
  const std::lock_guard lock(mutex_);
  connections_[fd] = {std::move(socket)};
}

/// A forked child can keep the sockets open after their owner has died.
void Clients::watch_process(pid_t pid) {
  if (std::ranges::any_of(processes_, [&](auto& known) { return known.second.pid == pid; })) return;
  const int fd = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
  if (fd < 0 && errno == ESRCH) return reclaim_process(pid);
  processes_[fd] = {UniqueFd(check(fd, "cannot watch a process")), pid};
  watch(EPOLL_CTL_ADD, fd, EPOLLIN);
}

/// A connection wakes the server twice: for its greeting, and when it closes.
void Clients::attend_connection(int fd) {
  std::unique_lock lock(mutex_);
  const auto found = connections_.find(fd);
  if (found == connections_.end()) return;
  std::optional<Greeting> greeting = found->second.greeting;

  // The greeting stays unread: closing a socket with unread data gives its peer POLLERR.
  if (Greeting sent{}; !greeting && recv(fd, &sent, sizeof sent, MSG_PEEK) == sizeof sent) {
    found->second.greeting = sent;
    watch(EPOLL_CTL_MOD, fd, EPOLLRDHUP);
    if (sent.kind != Greeting::Kind::kEvents) return;
    event_sockets_[sent.object.serial] = fd;
    return fabric().interrupts.add(sent.object.slot);
  }

  connections_.erase(found);
  if (!greeting) return;
  event_sockets_.erase(greeting->object.serial);
  lock.unlock();
  if (greeting->kind == Greeting::Kind::kEvents) return reclaim_event_file(greeting->object);
  reclaim_file(greeting->object);
}

Time Clients::interrupt(uint32_t slot) {
  EventFile& file = fabric().event_files[slot];
  // The holder may be stopped, and other processes must not wait for it.
  const std::unique_lock file_lock(file.lock, std::try_to_lock);
  if (!file_lock) return now() + std::chrono::microseconds(50);

  const std::lock_guard lock(mutex_);
  const auto socket = event_sockets_.find(file.serial);
  if (socket == event_sockets_.end()) return kNever;
  if (file.count > 0 && !file.readable) {
    file.readable = send(socket->second, "", 1, MSG_NOSIGNAL) == 1;
  }
  if (file.hung_up) {
    connections_.erase(socket->second);
    event_sockets_.erase(socket);
  }
  return kNever;
}

}  // namespace hns_emu
