// Recoveries that nothing announces, or that meet obstacles.
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>
#include <thread>

#include "scene.hpp"

namespace cases {
namespace {

bool on_main_thread() {
  return gettid() == getpid();
}

bool main_thread_sleeps() {
  const Owned<FILE*> file(std::fopen("/proc/self/stat", "re"), std::fclose);
  std::array<char, 64> text{};
  return std::fgets(text.data(), text.size(), file.get()) && std::strstr(text.data(), ") S ");
}

// A program's loop of progress, arm and poll(), which a reset strikes at one of its moments.
class Sleeper {
 public:
  // From 1 up, a moment is just before that verb within the arm call.
  enum Moment : int { kBeforeArm = -2, kAfterArm = -1, kAsleep = 0 };

  // How far the reset gets while the program stands still at that moment.
  enum class Until : uint8_t { kBegun, kNoticed, kOver };

  Sleeper(const Node& node, int moment, Until until)
      : node_(node), moment_(moment), until_(until) {}

  // Returns false if the moment never came.
  bool sleep_until(const std::function<bool()>& done) {
    std::thread striker([this] {
      if (moment_ != kAsleep) return;
      await({}, "the program sleeps", [this] { return polling_ && main_thread_sleeps(); });
      reset(kNear);
    });
    bool came = true;
    for (node_.progress(); !done(); node_.progress()) {
      reach(kBeforeArm);
      pollfd event{arm(), POLLIN, 0};
      if (event.fd < 0) continue;
      if (moment_ > kAsleep && !struck_) {
        came = false;
        reach(moment_);
      }
      reach(kAfterArm);
      stays_away_.reset();
      polling_ = true;
      require(poll(&event, 1, 30'000) == 1,
              "the program wakes, at moment " + std::to_string(moment_));
      polling_ = false;
    }
    striker.join();
    require(struck_ || moment_ == kAsleep, "the reset comes before the work is done");
    return came;
  }

 private:
  int arm() {
    int calls = 0;
    const Tap verbs("ibv_", kNear, [&](const Call&) {
      if (on_main_thread()) reach(++calls);
      return kPass;
    });
    return node_.arm();
  }

  void reach(int moment) {
    if (moment != moment_ || std::exchange(struck_, true)) return;
    const Tap arrivals(kCompletion, kNear, [&](const Call& call) {
      if (call.completion->opcode == IBV_WC_RECV) arrived_ = true;
      return kPass;
    });
    if (until_ == Until::kNoticed) stays_away_.emplace("ibv_get_device_list", "", ENODEV);
    reset(kNear);
    if (until_ == Until::kBegun) return;
    hns_emu::await_calm();
    // Within the arm call the program holds recovery up. Elsewhere, all may be over before it
    // moves.
    if (moment > kAsleep) return;
    if (stays_away_) return await({}, "the reset is noticed", [] { return outages().ongoing(); });
    await({}, "traffic resumes", [this] { return arrived_ && !outages().ongoing(); });
    usleep(2000);
  }

  const Node& node_;
  const int moment_;
  const Until until_;
  std::optional<Tap> stays_away_;
  bool struck_ = false;
  std::atomic<bool> polling_ = false;
  std::atomic<bool> arrived_ = false;
};

bool sleep_through_reset(Scene& scene, Batch& inbound, int moment, Sleeper::Until until,
                         bool sends) {
  const Tap no_cq_event(kCqEvent, kNear, [old = qps(kNear).back().serial](const Call& call) {
    return call.serial < old ? kWithhold : kPass;
  });
  const Tap swallowed = swallow(sends ? kNear : kFar);
  const long replayed = outages().replayed;
  const size_t messages = scene.near.messages.size();
  Batch& batch = sends ? scene.batch : inbound;
  batch.start();
  const bool came = Sleeper(scene.near, moment, until).sleep_until([&] {
    return sends ? batch.completed() : scene.near.messages.size() > messages;
  });
  batch.finish(scene.both);
  batch.run(scene.both);
  require(swallowed.struck() != 0 && outages().replayed > replayed, "work was in flight");
  return came;
}

// The program waits for its own operations, or for a message while it has none.
CASE(sleeper_wakes) {
  Scene scene;
  Batch inbound(scene.far, scene.near);
  for (const bool sends : {true, false}) {
    using enum Sleeper::Until;
    for (const Sleeper::Until until : {kBegun, kNoticed, kOver}) {
      int moment = Sleeper::kBeforeArm;
      while (sleep_through_reset(scene, inbound, moment, until, sends)) ++moment;
      require(moment > 1, "resets strike within the arm call");
    }
  }
}

// A reset with work in flight. `rule` decides each call from the moment that the device is back.
void recover(Scene& scene, const Tap::Rule& rule) {
  scene.strand();
  bool back = false;
  Tap calls("", kNear, [&](const Call& call) {
    if (call.name == "ibv_get_device_list" && !std::exchange(back, true)) hns_emu::await_calm();
    return back ? rule(call) : kPass;
  });
  reset(kNear);
  sleep_until(scene.both, [&] { return scene.batch.completed(); });
  scene.batch.finish(scene.both);
  calls.end();
  scene.batch.run(scene.both);
}

std::vector<std::string> record_set_up(Scene& scene) {
  std::vector<std::string> calls;
  recover(scene, [&](const Call& call) {
    const bool undoes = call.name.starts_with("ibv_de") || call.name == "ibv_close_device";
    if (!undoes && call.name != kCompletion && !call.name.ends_with(" event")) {
      calls.emplace_back(call.name);
    }
    return kPass;
  });
  return calls;
}

// After a quiet spell only a CQ event can wake the program, so this shows that they work.
void wake_by_message(Scene& scene) {
  const Endpoint back = scene.far.connect(scene.near.address());
  progress_for(scene.both, 15ms);
  pollfd event{.events = POLLIN};
  await({&scene.near}, "the interface is armed",
        [&] { return (event.fd = scene.near.arm()) >= 0; });
  send({}, back.get(), {1});
  require(poll(&event, 1, 30'000) == 1, "a message wakes the program");
  check(flush(scene.both, back.get()));
}

// From its `first` use on, the call fails for a while. Returns how often it did.
int obstruct(Scene& scene, std::string_view name, long first, Clock::duration time) {
  std::printf("%s fails from use %ld\n", std::string(name).c_str(), first);
  const auto holdings = [] { return std::pair(census(kNear), census(kFar)); };
  const auto before = holdings();
  long uses = 0;
  int failures = 0;
  int late_failures = 0;
  Clock::time_point began;
  recover(scene, [&](const Call& call) {
    if (call.name != name || ++uses < first) return kPass;
    if (failures == 0) began = Clock::now();
    const Clock::duration passed = Clock::now() - began;
    if (failures != 0 && passed >= time) return kPass;
    ++failures;
    late_failures += passed > time / 2;
    return name == "ibv_open_device" ? EAGAIN : EBUSY;
  });
  // Waiting 1/32 of the time so far allows 23 tries while it doubles.  A try may make the call
  // twice.
  require(late_failures <= 48, "it is retried with back-off, not " + std::to_string(late_failures) +
                                   " times in the second half of its failure");

  wake_by_message(scene);
  await(scene.both, "no verbs object leaks", [&] { return holdings() == before; });
  return failures;
}

// A handshake's connections close a little after the link is up.
long least_descriptors(const Scene& scene) {
  long least = count_entries("/proc/self/fd");
  for (int i = 0; i < 10; ++i) {
    progress_for(scene.both, 2ms);
    least = std::min(least, count_entries("/proc/self/fd"));
  }
  return least;
}

CASE(each_set_up_call_fails) {
  Scene scene;
  const std::vector<std::string> calls = record_set_up(scene);
  for (const char* name : {"ibv_open_device", "ibv_req_notify_cq", "ibv_reg_mr", "connect"}) {
    require(std::ranges::count(calls, name) != 0, "the record of a recovery is whole");
  }
  const long descriptors = least_descriptors(scene);
  int repeats = 0;
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    // How often some calls are made depends on timing, so only a first use is sure to come again.
    const long use = std::count(calls.begin(), call + 1, *call);
    if (use == 1) require(obstruct(scene, *call, 1, 160ms) != 0, "the call fails");
    if (use == 2 || use == 3) repeats += obstruct(scene, *call, use, 0ms);
  }
  require(repeats != 0, "later uses fail too");
  await(scene.both, "no descriptor leaks",
        [&] { return count_entries("/proc/self/fd") <= descriptors; });
}

CASE(rtr_fails_for_seconds) {
  Scene scene;
  const auto began = Clock::now();
  require(obstruct(scene, "ibv_modify_qp to RTR", 1, 2s) > 1 && Clock::now() - began >= 2s,
          "the move to RTR is retried for as long as it fails");
}

// Each way of falling silent has a pair of its own, so that all wait for the deadline together.
CASE(silent_qp) {
  setenv("UCX_REBOUND_RECOVERY_TIMEOUT", "6s", 1);
  struct Way {
    const char* device;  // Whose QP swallows: the work itself, or the acks.
    bool polled;
    bool reads;  // The program keeps making gets, which the peer's NIC serves by itself.
  };
  const std::array<Way, 4> ways{
      {{kNear, true, false}, {kNear, false, false}, {kFar, true, false}, {kFar, true, true}}};
  std::array<Scene, ways.size()> scenes;
  std::vector<uint64_t> silent;
  Nodes polled;
  for (size_t i = 0; i < ways.size(); ++i) {
    silent.push_back(qps(ways[i].device).at(i).serial);

    if (ways[i].polled) polled.push_back(&scenes[i].near);
  }
  const Tap no_event(kAsyncEvent, "", kWithhold);
  const Tap no_error(kCompletion, "", [](const Call& call) {
    return call.completion->status == IBV_WC_SUCCESS ? kPass : kWithhold;
  });
  const Tap swallowed("ibv_post_send", "", [&](const Call& call) {
    return std::ranges::count(silent, call.serial) != 0 ? kWithhold : kPass;
  });
  const Tap epochs("ibv_alloc_pd", "");

  for (size_t i = 0; i < ways.size(); ++i) {
    if (!ways[i].reads) scenes[i].batch.start();
  }
  // Unlike a fetch, a message leaves the peer nothing in its log that it could miss an ack for.
  Scene& reader = scenes.back();
  const Endpoint reading = reader.near.connect(reader.far.address());
  const Memory flag(reader.far, 8);
  const Memory seen(reader.near, 8);
  const uct_iov_t iov = seen.iov(0, 8);
  send({}, reader.batch.endpoint(), {0});
  await(polled, "a deadline replaces each silent QP", [&] {
    uct_ep_get_zcopy(reading.get(), &iov, 1, flag.address(), flag.key(), nullptr);
    return uct_ep_flush(reader.batch.endpoint(), 0, nullptr) == UCS_OK &&
           logged("hns_0:1 resumed") != 0 && qps(kNear).size() == ways.size() &&
           qps(kNear).front().serial > std::ranges::max(silent);
  });
  check(flush(polled, reading.get()));
  for (size_t i = 0; i < ways.size(); ++i) {
    if (!ways[i].reads) scenes[i].batch.finish(scenes[i].both);
  }
  require(swallowed.struck() >= 4 && logged("has gone silent") != 0 && epochs.seen() == 0,
          "silence alone starts recovery, and only of the links");
}

// With no receive posted, no completion can come to prompt another try.
CASE(refill_is_retried) {
  for (const char* shared : {"y", "n"}) {
    setenv("UCX_REBOUND_SRQ", shared, 1);
    Node near;
    Node far(kOnFar);
    const Tap links("ibv_create_qp", kFar);
    const Tap receives(*shared == 'y' ? "ibv_post_srq_recv" : "ibv_post_recv", kFar);
    Tap busy("ibv_reg_mr", kFar, EBUSY);
    const Endpoint ep = near.connect(far.address());
    send({&near}, ep.get(), {1});
    await({&near}, "the refill fails", [&] { return busy.struck() != 0; });
    progress_for({&near}, 150ms);  // The far interface goes quiet.
    require(receives.seen() == 0, "the queue is empty");
    busy.end();
    check(flush({&near}, ep.get()));
    require(links.seen() == 1 && outages().paused == 0, "the same link gets its receives");
    await({&far}, "the message arrives", [&] { return !far.messages.empty(); });
  }
}

// One link's fence is tried again and again, while another peer's link gets its QP number.
CASE(qp_number_passes_to_another_link) {
  Node near;
  Node first(kOnFar);
  Node second(kOnFar);
  Batch stalled(near, first);
  Batch newer(near, second);
  std::atomic<uint32_t> number = 0;
  const Tap first_connect_fails("ibv_modify_qp to RTR", kNear, [&](const Call& call) {
    uint32_t none = 0;
    return number.compare_exchange_strong(none, call.qp->qp_num) ? EBUSY : kPass;
  });
  Tap no_proof("ibv_open_device", kNear, EMFILE);
  stalled.start();
  await({&near}, "the fence is held up", [&] { return no_proof.struck() != 0; });

  newer.run({&near});
  const std::vector<QpRecord> link = qps(kNear);
  require(link.size() == 1 && link[0].number == number, "the newer link has the same number");
  await({&near}, "the fence is tried again",
        [&, tries = no_proof.struck()] { return no_proof.struck() > tries; });
  no_proof.end();
  stalled.finish({&near});
  newer.run({&near});
  require(qps(kNear).front().serial == link[0].serial && outages().paused == 0,
          "the newer link still gets its completions");
}

}  // namespace
}  // namespace cases
