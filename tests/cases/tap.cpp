#include "tap.hpp"

#include <dlfcn.h>

#include <cerrno>
#include <mutex>
#include <vector>

namespace cases {
namespace {

thread_local int depth = 0;

}  // namespace

struct Tap::State {
  std::string_view name;
  std::string_view device;
  Rule rule;  // Empty once the tap has ended.
  std::mutex turn;
  std::atomic<int> seen = 0;
  std::atomic<int> struck = 0;
};

struct Tap::All {
  // Never destroyed: the module's thread runs on while the process exits.
  static All& get() {
    static All& all = *new All;
    return all;
  }

  std::mutex mutex;
  std::vector<std::shared_ptr<State>> taps;
};

Tap::Tap(std::string_view name, std::string_view device, Rule rule)
    : state_(std::make_shared<State>()) {
  state_->name = name;
  state_->device = device;
  state_->rule = std::move(rule);
  const std::lock_guard lock(All::get().mutex);
  All::get().taps.push_back(state_);
}

Tap::Tap(std::string_view name, std::string_view device, int verdict)
    : Tap(name, device, [verdict](const Call&) { return verdict; }) {}

void Tap::end() {
  const std::lock_guard turn(state_->turn);
  state_->rule = nullptr;
  const std::lock_guard lock(All::get().mutex);
  std::erase(All::get().taps, state_);
}

int Tap::seen() const {
  return state_->seen;
}

int Tap::struck() const {
  return state_->struck;
}

int Tap::judge(const Call& call) {
  if (depth != 0) return kPass;
  const Inside inside;
  std::unique_lock lock(All::get().mutex);
  const std::vector<std::shared_ptr<State>> taps = All::get().taps;
  lock.unlock();
  for (const std::shared_ptr<State>& tap : taps) {
    if (!call.name.starts_with(tap->name)) continue;
    if (!tap->device.empty() && !call.device.empty() && call.device != tap->device) continue;
    const std::lock_guard turn(tap->turn);
    if (!tap->rule) continue;
    const int verdict = tap->rule(call);
    ++tap->seen;
    if (verdict == kPass) continue;
    ++tap->struck;
    return verdict;
  }
  return kPass;
}

Inside::Inside() {
  ++depth;
}

Inside::~Inside() {
  --depth;
}

int tapped(const Call& call, const std::function<int()>& real) {
  const int verdict = Tap::judge(call);
  if (verdict != kPass) return verdict == kWithhold ? 0 : errno = verdict;
  const Inside inside;
  return real();
}

void* next_definition(const char* name, const char* version) {
  return version ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name);
}

}  // namespace cases
