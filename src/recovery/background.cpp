#include "recovery/background.hpp"

#include <pthread.h>

#include <csignal>
#include <thread>

#include "recovery/log.hpp"
#include "recovery/tcp_control.hpp"

namespace rebound::recovery {
namespace {

std::mutex instance_mutex;
// Never destroyed: the thread runs on while the process exits.
std::atomic<Background*> instance = nullptr;

// exit() may have been called from a signal handler that interrupted the lock's holder.
bool comes_free(transport::Lock& lock) {
  for (int tries = 0; tries < 2000; ++tries) {
    if (lock.try_lock()) {
      lock.unlock();
      return true;
    }
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

}  // namespace

// A forked child inherits no thread, and starts its own.
Background& Background::get() {
  const std::lock_guard lock(instance_mutex);
  if (!instance || instance.load()->in_forked_child()) instance = new Background;
  return *instance;
}

Background::Background() {
  // The program's signals are not for this thread.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  std::thread thread([this] { run(); });
  pthread_setname_np(thread.native_handle(), "rebound");
  thread.detach();
}

void Background::run() {
  std::optional<Poller::Watch> alarm;
  for (;;) {
    try {
      if (!alarm) alarm.emplace(poller_, alarm_.fd(), EPOLLIN, [this] { alarm_.clear(); });
      poller_.wait(step());
    } catch (const std::exception& error) {
      REBOUND_LOG(ERROR, std::string("recovery is held up: ") + error.what());
      std::this_thread::sleep_for(1s);
    }
  }
}

Time Background::step() {
  std::unique_lock lock(mutex_);
  ++steps_begun_;
  Time next = kNever;
  for (auto at = supervisors_.begin(); at != supervisors_.end();) {
    for (auto& [supervisor, connector] : std::exchange(arrivals_, {})) {
      supervisor->add(std::move(connector));
    }
    const bool unused = at->users == 0;
    lock.unlock();
    next = std::min(next, at->supervisor->step(poller_.now()));
    lock.lock();
    if (!unused || at->users != 0 || !arrivals_.empty() || !at->supervisor->idle()) {
      ++at;
      continue;
    }
    std::unique_ptr<Supervisor> closing = std::move(at->supervisor);
    at = supervisors_.erase(at);
    lock.unlock();
    closing.reset();
    lock.lock();
  }
  steps_done_ = steps_begun_;
  stepped_.notify_all();
  return next;
}

Background::Supervised Background::supervise(const transport::DeviceInfo& info, Duration timeout) {
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find(supervisors_, info.guid, [](const Shared& shared) {
    return shared.supervisor->device().info().guid;
  });
  if (found == supervisors_.end()) {
    found = supervisors_.insert(found,
                                {std::make_unique<Supervisor>(info, timeout, poller_, alarm_), 0});
    alarm_.raise();
  }
  ++found->users;
  return {found->supervisor.get(), {this}};
}

// The device is closed on return, unless it is in use or in mid-reset.
void Background::release(const Supervisor& supervisor) noexcept {
  if (in_forked_child()) return;
  std::unique_lock lock(mutex_);
  for (Shared& shared : supervisors_) shared.users -= shared.supervisor.get() == &supervisor;
  alarm_.raise();
  stepped_.wait_for(lock, 1s, [this, begun = steps_begun_] { return steps_done_ > begun; });
}

Background::Opened Background::open(Supervisor& supervisor, const transport::Port& port,
                                    const protocol::Ip& host, const Connector::Options& options) {
  auto connector = std::make_unique<Connector>(supervisor.device(), port, options,
                                               std::make_unique<TcpControl>(poller_, host), poller_,
                                               supervisor.outage());
  const std::lock_guard lock(mutex_);
  open_.reserve(open_.size() + 1);
  open_.push_back(arrivals_.emplace_back(&supervisor, std::move(connector)).second.get());
  alarm_.raise();
  return {open_.back(), {this}};
}

void Background::close(Connector& connector) noexcept {
  if (in_forked_child()) return;
  connector.close().wait();
  const std::lock_guard lock(mutex_);
  std::erase(open_, &connector);
  connector.disown();
  alarm_.raise();
}

void Background::linger_at_exit() {
  Background* self = instance;
  if (!self || self->in_forked_child()) return;
  std::vector<std::shared_future<void>> lingering;
  {
    const std::lock_guard lock(self->mutex_);
    for (Connector* connector : self->open_) {
      if (!comes_free(connector->interface().lock())) return;
      lingering.push_back(connector->close());
    }
  }
  for (const auto& future : lingering) future.wait();
}

}  // namespace rebound::recovery
