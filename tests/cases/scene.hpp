#pragma once

#include <list>
#include <utility>

#include "emulator/probe.hpp"
#include "node.hpp"
#include "objects.hpp"
#include "require.hpp"
#include "tap.hpp"

// Defines a case. Each runs in a process of its own, with two devices.
#define CASE(name)                                       \
  void name();                                           \
  const bool kHas_##name = cases::add_case(#name, name); \
  void name()

namespace cases {

using namespace uct_test;
using Clock = std::chrono::steady_clock;

inline constexpr char kNear[] = "hns_0";
inline constexpr char kFar[] = "hns_1";
inline constexpr Node::Options kOnFar{.port = "hns_1:1"};

bool add_case(const char* name, void (*body)()) noexcept;

// Progresses the nodes until the claim holds, and fails if that takes so long that it is a hang.
void await(const Nodes& nodes, std::string_view claim, const std::function<bool()>& holds,
           const char* file = __builtin_FILE(), int line = __builtin_LINE());
void progress_for(const Nodes& nodes, Clock::duration time);

// Starts a short reset.
void reset(const char* device);
// The QPs that the device has now, or has had, take work from here on but never do it.
Tap swallow(const char* device);

// An endpoint, and rounds of operations on it: a message, a put, a fetch, and both kinds of get.
class Batch {
 public:
  static constexpr size_t kLength = 4096;  // Of each put and get.

  Batch(Node& initiator, Node& target);

  void start(int buffered_gets = 1);
  bool completed() const;
  // Requires that the round completes once and takes effect once. Progresses `nodes` meanwhile.
  void finish(const Nodes& nodes);
  // Also leaves the link up, with nothing owed either way.
  void run(const Nodes& nodes);
  // Destroys the endpoint, and requires that each operation has then completed once.
  void close();

  uct_ep_h endpoint() const { return ep_.get(); }
  int cancelled() const;
  const Memory& local() const { return local_; }
  const Memory& remote() const { return remote_; }

 private:
  struct Counted : uct_completion_t {
    int calls = 0;
  };

  uct_completion_t* expect_completion();
  Bytes message() const { return {id_, round_}; }

  Node& target_;
  Memory local_;
  Memory remote_;
  std::list<Counted> completions_;
  Endpoint ep_;
  uint8_t id_;
  uint8_t round_ = 0;
  uint64_t fetched_ = 0;
};

// An interface on each device, with a link between them.
struct Scene {
  Scene() { batch.run(both); }
  // Requires that no endpoint has failed.
  ~Scene();

  // Starts a round that cannot finish on the present link.
  void strand();

  Node near;
  Node far{kOnFar};
  const Nodes both{&near, &far};
  Batch batch{near, far};
  std::unique_ptr<Tap> swallowing;
};

}  // namespace cases
