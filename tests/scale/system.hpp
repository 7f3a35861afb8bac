// What tests and benchmarks of scale ask of the operating system.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "node.hpp"

namespace scale_test {

using namespace uct_test;
using Clock = std::chrono::steady_clock;

// Throws `what` unless the condition holds.
void expect(bool holds, const std::string& what);

Owned<void*> shared_pages(size_t length);

// An object that forked processes share.
template <class T>
class Shared {
 public:
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  static_assert(std::is_trivially_destructible_v<T>);
  Owned<void*> pages_ = shared_pages(sizeof(T));
  T* object_ = new (pages_.get()) T();
};

// Sleeps until `done`. Throws after two minutes.
void await(const std::function<bool()>& done);

// The bytes that this process has allocated or mapped privately, whether touched or not.
int64_t footprint();

// What the background thread of a process has used so far.
struct Effort {
  std::chrono::nanoseconds running;
  int64_t switches;
  bool is_asleep;
};
Effort background_effort(pid_t process);

}  // namespace scale_test
