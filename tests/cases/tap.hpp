#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

// The program that this is linked into defines the verbs and socket functions itself, so the
// module's calls pass through its taps on their way to the real ones. Any thread may use it.
namespace cases {

// What comes back from the device passes the taps too, under these names.
inline constexpr std::string_view kCompletion = "completion";
inline constexpr std::string_view kAsyncEvent = "async event";
inline constexpr std::string_view kCqEvent = "CQ event";
// A sleep in epoll has lasted for its whole time-out.
inline constexpr std::string_view kTimerExpires = "timer event";

struct Call {
  std::string_view name;    // The function's. ibv_modify_qp's goes on: "ibv_modify_qp to RTR".
  std::string_view device;  // Empty if it concerns none.
  ibv_qp* qp = nullptr;
  uint64_t serial = 0;  // Of the QP or context: its place in the order in which objects were made.
  const ibv_qp_attr* attributes = nullptr;
  ibv_send_wr* request = nullptr;  // A copy, which a rule may change.
  const ibv_wc* completion = nullptr;
  const ibv_async_event* event = nullptr;
  std::span<std::byte> bytes;  // What send() is given, as a copy; or what is to be registered.
  bool chained = false;        // The request shares the doorbell of the one before.
};

// A rule returns one of these, or else the errno with which the call fails.
inline constexpr int kPass = 0;
// The call has no effect, but reports success. An event is dropped, and a completion is held.
inline constexpr int kWithhold = -1;

// While it lasts, its rule decides the calls whose name begins with `name`. A tap for one device
// also gets the calls that concern none. The rule runs for one call at a time, and may block.
class Tap {
 public:
  using Rule = std::function<int(const Call&)>;

  Tap(std::string_view name, std::string_view device, Rule rule);
  Tap(std::string_view name, std::string_view device, int verdict = kPass);
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  ~Tap() { end(); }

  // Once it returns, the rule is not running, and what it has written may be read.
  void end();
  int seen() const;
  // How many of those did not pass.
  int struck() const;

  // Asks each tap, oldest first, until one does not pass the call.
  static int judge(const Call& call);

 private:
  struct State;
  struct All;

  std::shared_ptr<State> state_;
};

// Marks this thread as inside a call, so that what the libraries and the rules call is not tapped.
class Inside {
 public:
  Inside();
  ~Inside();
};

// Makes a call that returns an error number, if the taps let it pass.
int tapped(const Call& call, const std::function<int()>& real);

// The definition that this program's own hides.
void* next_definition(const char* name, const char* version = nullptr);

// Counts how often the object at an address is deleted, and keeps the address from being reused.
class Deletions {
 public:
  explicit Deletions(void* object);
  Deletions(const Deletions&) = delete;
  Deletions& operator=(const Deletions&) = delete;
  ~Deletions();

  int count() const;

 private:
  size_t slot_ = 0;
};

}  // namespace cases

// Defines a function in a library's stead. The label keeps it apart from the headers' declaration.
#define INTERPOSE(result, name, parameters)                                                  \
  result interposed_##name parameters __asm__(#name) __attribute__((visibility("default"))); \
  result interposed_##name parameters

// Within INTERPOSE: the library's own function.
#define REAL(name, ...)                                                           \
  [] {                                                                            \
    static std::atomic<void*> found;                                              \
    if (!found) found = cases::next_definition(#name __VA_OPT__(, ) __VA_ARGS__); \
    return reinterpret_cast<decltype(&interposed_##name)>(found.load());          \
  }()
