// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "model/scheduler.hpp"

#include <cxxabi.h>
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <array>
#include <bit>
#include <cerrno>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <ctime>

// Null without AddressSanitizer.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace sim {

// Where a fiber, or the scheduler, stands. swapcontext() would cost a system call each time.
struct Stack {
  std::jmp_buf place;
  const void* bottom;
  size_t size;
};

namespace {

constexpr size_t kStackSize = size_t{256} << 10;
constexpr Time kStart{1h};

// The ABI's record of exceptions being handled, which it keeps for each thread.
struct Handling {
  void* caught;
  unsigned uncaught;
};

struct FiberStack : Stack {
  std::array<std::byte, kStackSize> memory;
};

Stack home;
std::vector<Stack*> free_stacks;

void arrive(void* fake_stack) {
  if (!__sanitizer_finish_switch_fiber) return;
  const bool from_home = scheduler().running() != nullptr && home.size == 0;
  __sanitizer_finish_switch_fiber(fake_stack, from_home ? &home.bottom : nullptr,
                                  from_home ? &home.size : nullptr);
}

// With `start`, `to` has never run.
[[gnu::noinline]] void jump(Stack& from, Stack& to, const ucontext_t* start = nullptr) {
  auto& handling = *reinterpret_cast<Handling*>(abi::__cxa_get_globals());
  const Handling own = std::exchange(handling, {});
  const int error = errno;
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&fake_stack, to.bottom, to.size);
  if (_setjmp(from.place) == 0) {
    if (start) setcontext(start);
    _longjmp(to.place, 1);
  }
  arrive(fake_stack);
  handling = own;
  errno = error;
}

}  // namespace

uint64_t Random::spread(uint64_t least, uint64_t most) {
  if (most <= least) return least;
  const uint64_t low = least << below(std::bit_width(most / least));
  return low + next() % (std::min(2 * low, most + 1) - low);
}

Duration cpu_time() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

std::string format(const char* pattern, ...) {
  std::array<char, 512> text;
  va_list arguments;
  va_start(arguments, pattern);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start.
  std::vsnprintf(text.data(), text.size(), pattern, arguments);
  va_end(arguments);
  return text.data();
}

Scheduler::Scheduler(uint64_t seed, Tracer tracer)
    : random_(seed), tracer_(std::move(tracer)), now_(kStart) {
  instance = this;
}

Scheduler::~Scheduler() {
  instance = nullptr;
}

void Scheduler::after(Duration delay, std::function<void()> event) {
  if (free_actions_.empty()) {
    free_actions_.push_back(actions_.size());
    actions_.emplace_back();
  }
  actions_[free_actions_.back()] = std::move(event);
  events_.push({now_ + delay, ++tickets_, nullptr, free_actions_.back()});
  free_actions_.pop_back();
}

Fiber& Scheduler::spawn(std::string name, Process* process, std::function<void()> body) {
  Fiber& fiber = *fibers_.emplace_back(new Fiber{std::move(name), process, std::move(body)});
  schedule(fiber, now_);
  return fiber;
}

void Scheduler::schedule(Fiber& fiber, Time at) {
  fiber.wakes_at = at;
  fiber.ticket = ++tickets_;
  if (at != kNever) events_.push({at, fiber.ticket, &fiber, 0});
}

void Scheduler::wake(Fiber& fiber, Duration delay) {
  if (fiber.wakeable && now_ + delay < fiber.wakes_at) schedule(fiber, now_ + delay);
}

bool Scheduler::run(const Fiber& last) {
  while (last.body && violation_.empty()) {
    if (events_.empty()) {
      violate("every thread waits for ever");
      break;
    }
    const Event event = events_.top();
    events_.pop();
    if (event.fiber && event.fiber->ticket != event.ticket) continue;
    now_ = std::max(now_, event.at);
    count_step();
    if (!event.fiber) {
      free_actions_.push_back(event.action);
      std::exchange(actions_[event.action], nullptr)();
    } else if (now_ < event.fiber->stopped_until) {
      event.fiber->wakeable = false;
      schedule(*event.fiber, event.fiber->stopped_until);
    } else if (Duration* total = event.fiber->cpu_time) {
      *total -= cpu_time();
      resume(*event.fiber);
      *total += cpu_time();
    } else {
      resume(*event.fiber);
    }
  }
  return violation_.empty();
}

// A stack serves one fiber after another, in this run and in later ones.
void Scheduler::run_fibers() {
  arrive(nullptr);
  for (;;) {
    Fiber& fiber = *scheduler().running_;
    try {
      fiber.body();
    } catch (const std::exception& error) {
      scheduler().violate(std::string("an exception ended a thread: ") + error.what());
    }
    fiber.body = nullptr;
    free_stacks.push_back(fiber.stack);
    jump(*fiber.stack, home);
  }
}

void Scheduler::resume(Fiber& fiber) {
  running_ = &fiber;
  fiber.wakeable = false;
  if (!fiber.stack && free_stacks.empty()) {
    static auto& all = *new std::vector<std::unique_ptr<FiberStack>>;
    FiberStack& stack = *all.emplace_back(std::make_unique_for_overwrite<FiberStack>());
    stack.bottom = stack.memory.data();
    stack.size = kStackSize;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {.ss_sp = stack.memory.data(), .ss_size = kStackSize};
    makecontext(&start, run_fibers, 0);
    fiber.stack = &stack;
    jump(home, stack, &start);
  } else {
    if (!fiber.stack) {
      fiber.stack = free_stacks.back();
      free_stacks.pop_back();
    }
    jump(home, *fiber.stack);
  }
  running_ = nullptr;
}

void Scheduler::count_step() {
  if (--steps_left_ == 0) violate("the run goes round in circles");
}

void Scheduler::suspend(Time until, bool wakeable) {
  Fiber& fiber = *running_;
  fiber.naps = 0;
  if (until >= fiber.stopped_until && !events_.empty() && until < events_.top().at) {
    return spend(std::max(until, now_) - now_);
  }
  fiber.wakeable = wakeable;
  schedule(fiber, until);
  jump(*fiber.stack, home);
}

void Scheduler::spend(Duration time) {
  now_ += time;
  count_step();
}

void Scheduler::sleep(Duration time) {
  suspend(now_ + time, false);
}

void Scheduler::wait(Time deadline) {
  suspend(deadline, true);
}

void Scheduler::nap() {
  const int naps = running_->naps;
  sleep(10us * (1 << std::min(naps / 2, 12)));
  running_->naps = naps + 1;
}

void Scheduler::trace(const std::string& text) {
  const double milliseconds = std::chrono::duration<double, std::milli>(now_ - kStart).count();
  tracer_(format("%12.4f %-10s ", milliseconds, running_ ? running_->name.c_str() : "") + text);
}

void Scheduler::violate(const std::string& what) {
  if (violation_.empty()) {
    violation_ = what;
    if (tracing()) trace("VIOLATION: " + what);
  }
  if (running_) jump(*running_->stack, home);
}

}  // namespace sim
