#include "model/kernel.hpp"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "recovery/log.hpp"
#include "transport/fork.hpp"
#include "transport/limits.hpp"
#include "transport/random.hpp"

namespace sim {
namespace {

constexpr int kFirstFd = 1 << 24;

struct Counter : File {
  bool readable() const override { return raised; }

  bool raised = false;
};

struct Epoll : File {
  std::vector<int> watched;
};

int fail_with(int error) {
  errno = error;
  return -1;
}

int collect_events(const Epoll& epoll, epoll_event* events, int most) {
  int count = 0;
  for (const int fd : epoll.watched) {
    if (count == most || !Kernel::find(fd)->readable()) continue;
    events[count] = {EPOLLIN, {.fd = fd}};
    ++count;
    std::swap(events[count - 1], events[dice().below(count)]);
  }
  return count;
}

}  // namespace

struct NewsFile : Counter {
  Topic topic{};
  bool on_topic = false;
};

void Host::announce(Topic topic, bool on_topic) {
  std::erase_if(listeners, [](const NewsFile* file) { return !file->owner; });
  for (NewsFile* file : listeners) {
    if (file->topic != topic) continue;
    file->on_topic |= on_topic;
    if (!std::exchange(file->raised, true)) file->notify();
  }
}

Fiber& Process::spawn(const std::string& thread, std::function<void()> body) {
  return *threads.emplace_back(&scheduler().spawn(name + thread, this, std::move(body)));
}

void Process::spin(Time deadline) {
  spinning.push_back(scheduler().running());
  scheduler().wait(deadline);
  std::erase(spinning, scheduler().running());
}

void Process::nudge() {
  for (Fiber* fiber : spinning) scheduler().wake(*fiber, dice().spread(100ns, 10us));
}

void Process::stop_until(Time time) {
  for (Fiber* thread : threads) thread->stopped_until = time;
}

void Process::kill() {
  dead = true;
  for (Fiber* thread : threads) scheduler().wake(*thread, 0s);
}

bool Process::has_hole(const void* address, size_t length) const {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  const auto hole = holes.upper_bound(begin);
  return hole != holes.end() && hole->second < begin + length;
}

void File::notify() const {
  if (waiter) scheduler().wake(*waiter, dice().spread(2us, dice().one_in(16) ? 2ms : 50us));
}

Kernel::Kernel() {
  instance = this;
  ucs_global_opts.log_component.log_level =
      scheduler().tracing() ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_FATAL;
}

Kernel::~Kernel() {
  instance = nullptr;
}

int Kernel::open(std::shared_ptr<File> file) {
  file->owner = this_process();
  ++file->owner->descriptors;
  instance->files_.push_back(std::move(file));
  return kFirstFd + static_cast<int>(instance->files_.size()) - 1;
}

void Kernel::close(int fd) {
  File& file = *find(fd);
  --file.owner->descriptors;
  file.owner = nullptr;
  file.waiter = nullptr;
}

File* Kernel::find(int fd) {
  if (fd < kFirstFd) return nullptr;
  File* file = instance->files_[fd - kFirstFd].get();
  SIM_REQUIRE(file->owner, "a closed descriptor is used");
  return file;
}

void Kernel::await_readable(int fd, Time deadline) {
  File& file = *find(fd);
  if (file.readable()) return;
  file.waiter = scheduler().running();
  scheduler().wait(deadline);
  file.waiter = nullptr;
}

// The low 24 bits become PSNs. With true ones an old packet fits once in 16 million times, which a
// long soak would meet and nothing could mend, so these keep apart.
uint64_t Kernel::random_number() {
  if (!instance) return 1;
  return (dice().next() | uint64_t{1} << 24) << 24 |
         (++instance->numbers_drawn_ * 16411 & 0xffffff);
}

}  // namespace sim

// These take the place of the product's own objects, which would ask the real kernel.
namespace rebound::transport {

uint64_t random_number() {
  return sim::Kernel::random_number();
}

News::News(Topic topic) : topic_(topic) {
  if (sim::now() < sim::this_process()->no_descriptors_until) throw_error(EMFILE, "socket");
  const auto file = std::make_shared<sim::NewsFile>();
  file->topic = topic_;
  fd_ = Fd(sim::Kernel::open(file), "socket");
  sim::this_process()->host.listeners.push_back(file.get());
}

bool News::take() {
  auto& file = static_cast<sim::NewsFile&>(*sim::Kernel::find(fd()));
  file.raised = false;
  return std::exchange(file.on_topic, false);
}

// Nothing forks here, and the real one tells threads apart in a way that fibers defeat.
NoFork::NoFork() = default;
NoFork::~NoFork() {}
void NoFork::hide(int) const {}
void NoFork::forget(int) const {}

bool passes_locked_memory_limit(size_t length) {
  return sim::this_process()->pinned + length > sim::this_process()->pin_limit;
}

std::string locked_memory_limit() {
  return "the locked-memory limit";
}

std::string limit_behind(int) {
  return "";
}

}  // namespace rebound::transport

using sim::Kernel;
using sim::scheduler;
using sim::this_process;

// NOLINTBEGIN(readability-identifier-naming): the linker's names.
extern "C" {

ucs_global_opts_t ucs_global_opts;

void ucs_log_dispatch(const char*, unsigned, const char*, ucs_log_level_t,
                      ucs_log_component_config_t*, const char* pattern, ...) {
  std::array<char, 400> text;
  va_list arguments;
  va_start(arguments, pattern);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start.
  std::vsnprintf(text.data(), text.size(), pattern, arguments);
  va_end(arguments);
  if (sim::Scheduler::current()) SIM_TRACE("logs \"%s\"", text.data());
}

// std::chrono::steady_clock::now(), whose result is passed as its one member is.
SIM_WRAP(sim::Duration::rep, _ZNSt6chrono3_V212steady_clock3nowEv, void) {
  if (!this_process()) return __real__ZNSt6chrono3_V212steady_clock3nowEv();
  return sim::now().time_since_epoch().count();
}

// std::condition_variable::wait(), which may return without cause.
SIM_WRAP(void, _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE, void* self,
         std::unique_lock<std::mutex>& lock) {
  if (!this_process()) {
    return __real__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(self, lock);
  }
  lock.unlock();
  scheduler().nap();
  lock.lock();
}

SIM_WRAP(int, pthread_mutex_lock, pthread_mutex_t* mutex) {
  if (!this_process()) return __real_pthread_mutex_lock(mutex);
  while (pthread_mutex_trylock(mutex) != 0) scheduler().nap();
  return 0;
}

SIM_WRAP(int, nanosleep, const timespec* time, timespec* left) {
  if (!this_process()) return __real_nanosleep(time, left);
  sim::mark<"sim: a thread waits for a lock">();
  scheduler().nap();
  return 0;
}

// A fiber has a core of its own.
SIM_WRAP(int, sched_yield, void) {
  return this_process() ? 0 : __real_sched_yield();
}

SIM_WRAP(int, eventfd, unsigned count, int flags) {
  if (!this_process()) return __real_eventfd(count, flags);
  return Kernel::open(std::make_shared<sim::Counter>());
}

SIM_WRAP(int, eventfd_write, int fd, eventfd_t value) {
  auto* counter = static_cast<sim::Counter*>(Kernel::find(fd));
  if (!counter) return __real_eventfd_write(fd, value);
  if (!std::exchange(counter->raised, true)) counter->notify();
  return 0;
}

SIM_WRAP(int, eventfd_read, int fd, eventfd_t* value) {
  auto* counter = static_cast<sim::Counter*>(Kernel::find(fd));
  if (!counter) return __real_eventfd_read(fd, value);
  *value = std::exchange(counter->raised, false);
  return *value != 0 ? 0 : sim::fail_with(EAGAIN);
}

SIM_WRAP(int, epoll_create1, int flags) {
  if (!this_process()) return __real_epoll_create1(flags);
  return Kernel::open(std::make_shared<sim::Epoll>());
}

SIM_WRAP(int, epoll_ctl, int set, int operation, int fd, epoll_event* event) {
  auto* epoll = static_cast<sim::Epoll*>(Kernel::find(set));
  if (!epoll) return __real_epoll_ctl(set, operation, fd, event);
  std::erase(epoll->watched, fd);
  if (operation != EPOLL_CTL_DEL) epoll->watched.push_back(fd);
  return 0;
}

SIM_WRAP(int, epoll_wait, int set, epoll_event* events, int most, int timeout) {
  const auto* epoll = static_cast<sim::Epoll*>(Kernel::find(set));
  if (!epoll) return __real_epoll_wait(set, events, most, timeout);
  this_process()->nudge();
  ++this_process()->usage.turns;
  scheduler().sleep(std::chrono::microseconds(1));
  const int count = sim::collect_events(*epoll, events, most);
  if (count != 0 || timeout == 0 || this_process()->dead) return count;
  for (const int fd : epoll->watched) Kernel::find(fd)->waiter = scheduler().running();
  scheduler().wait(timeout < 0 ? sim::kNever : sim::now() + std::chrono::milliseconds(timeout));
  for (const int fd : epoll->watched) Kernel::find(fd)->waiter = nullptr;
  return sim::collect_events(*epoll, events, most);
}

SIM_WRAP(int, close, int fd) {
  if (!Kernel::find(fd)) return __real_close(fd);
  Kernel::close(fd);
  return 0;
}

SIM_WRAP(int, fcntl, int fd, int command, long argument) {
  return Kernel::find(fd) ? 0 : __real_fcntl(fd, command, argument);
}

SIM_WRAP(ssize_t, write, int fd, const void* data, size_t length) {
  sim::File* file = Kernel::find(fd);
  if (!file) return __real_write(fd, data, length);
  const int error = file->write(data, length);
  return error == 0 ? static_cast<ssize_t>(length) : sim::fail_with(error);
}
}
// NOLINTEND(readability-identifier-naming)
