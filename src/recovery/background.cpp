#include "recovery/background.hpp"

#include <pthread.h>
#include <sys/syscall.h>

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

// Recovery is a chain of wake-ups, often on a core where the program spins. Since Linux 6.12, a
// thread with a shorter time slice runs at once when it wakes. It gets no larger share.
void ask_for_short_slices() {
  struct {  // The kernel's sched_attr, whose header clashes with the C library's.
    uint32_t size, policy;
    uint64_t flags;
    uint32_t nice, priority;
    uint64_t slice_ns, deadline, period;
  } own{};
  if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) != 0 || own.policy != SCHED_OTHER) return;
  own.slice_ns = 500'000;
  syscall(SYS_sched_setattr, 0, &own, 0);
}

}  // namespace

// A forked child inherits no thread, and starts its own.
Background& Background::get() {
  const std::lock_guard lock(instance_mutex);
  if (!instance || instance.load()->in_forked_child()) instance = new Background;
  return *instance;
}

Background::Background() {
  open_desk();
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
  ask_for_short_slices();
  std::optional<Poller::Watch> alarm;
  for (;;) {
    try {
      if (!alarm) alarm.emplace(poller_, alarm_.fd(), EPOLLIN, [this] { alarm_.clear(); });
      const Time next = step();
      poller_.wait(desk_ ? std::min(next, desk_->step(poller_.now())) : next);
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
    std::vector<std::packaged_task<void()>> errands = std::exchange(errands_, {});
    const bool unused = at->users == 0;
    lock.unlock();
    for (auto& errand : errands) errand();
    errands.clear();
    next = std::min(next, at->supervisor->step(poller_.now()));
    lock.lock();
    if (!unused || at->users != 0 || !errands_.empty() || !at->supervisor->idle()) {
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
  auto found = std::ranges::find(supervisors_, info.guid, &Shared::guid);
  if (found == supervisors_.end()) {
    const bool paused = paused_.contains(info.guid);
    found = supervisors_.insert(
        found, {std::make_unique<Supervisor>(info, timeout, poller_, alarm_, paused), 0});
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

Background::Opened Background::open(Supervisor& supervisor, std::span<const Berth> berths,
                                    const std::set<protocol::Ip>& hosts, PortRange ports,
                                    const Connector::Options& options) {
  std::array<protocol::Ip, 2> advertised{berths.front().port.control_host};
  const auto other = std::ranges::find_if(
      berths, [&](const Berth& berth) { return berth.port.control_host != advertised[0]; });
  if (other != berths.end()) advertised[1] = other->port.control_host;

  const std::lock_guard lock(mutex_);
  std::shared_ptr<Listener> listener = listeners_[hosts].lock();
  if (!listener) listeners_[hosts] = listener = std::make_shared<Listener>(poller_, hosts, ports);
  auto connector = std::make_unique<Connector>(
      berths, options, std::make_unique<TcpControl>(std::move(listener), advertised), poller_);
  Connector* opened = connector.get();
  open_.reserve(open_.size() + 1);
  errands_.emplace_back([&supervisor, connector = std::move(connector)]() mutable {
    supervisor.add(std::move(connector));
  });
  open_.push_back(opened);
  alarm_.raise();
  return {opened, {this}};
}

void Background::break_links(Supervisor& supervisor, const std::vector<uint64_t>& generations) {
  auto waiter = std::make_shared<std::promise<void>>();
  const std::future<void> fenced = waiter->get_future();
  std::unique_lock lock(mutex_);
  errands_.emplace_back([this, &supervisor, &generations, waiter = std::move(waiter)] {
    supervisor.break_links(generations, waiter, poller_.now());
  });
  lock.unlock();
  alarm_.raise();
  fenced.wait();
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
  self->finish_sweeps();
}

// A clean exit leaves no device of an earlier epoch open.
void Background::finish_sweeps() {
  std::unique_lock lock(mutex_);
  for (const Shared& shared : supervisors_) shared.supervisor->hurry();
  alarm_.raise();
  stepped_.wait_for(lock, 1min, [this] {
    return std::ranges::none_of(supervisors_, [](const Shared& shared) {
      return shared.supervisor->device().pins().needs_sweeping();
    });
  });
}

}  // namespace rebound::recovery
