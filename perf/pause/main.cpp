// Times how long after a device's return the first message is delivered, for Rebound and for a bare
// verbs program in turn. The same two processes run both, and a third resets the device and notes
// its return.
//   pause_bench NEAR_DEVICE FAR_DEVICE SCENE=ROUNDS...
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <span>
#include <thread>

#include "bare.hpp"
#include "emulator/probe.hpp"
#include "transport/news.hpp"

namespace pause_bench {
namespace {

using namespace uct_test;
using cases::Line;
using cases::require;

// The sender is on the device that is reset.
struct Trial {
  bool bare = false;
  bool both_ends = false;  // So is the receiver.
  bool polls = false;      // Rebound's programs spin, and do not sleep on its events.
  bool regions = false;    // The sender has registered much.
  std::chrono::milliseconds down = 200ms;
};

struct Scene {
  std::string_view name;
  std::string_view title;
  Trial trial;
};

constexpr std::array kScenes{
    Scene{"one", "one end reset", {}},
    Scene{"both", "both ends reset", {.both_ends = true}},
    Scene{"polling", "programs polling", {.polls = true}},
    Scene{"long", "after 2 s away", {.down = 2s}},
    Scene{"regions", "4 GiB in 10,000 regions", {.regions = true}},
};

// A page between two regions keeps a registration cache from merging them.
std::list<Memory> register_much(const Node& node) {
  constexpr size_t kCount = 10'000;
  const size_t page = verbs::page_size();
  const size_t length = ((size_t{4} << 30) / kCount / page + 1) * page;
  const size_t total = kCount * (length + page);
  static const verbs::Mapping memory =
      verbs::map(total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
  madvise(memory.get(), total, MADV_HUGEPAGE);
  std::list<Memory> regions;
  for (size_t at = 0; at < total; at += length + page) {
    regions.emplace_back(node, memory.get() + at, length);
  }
  return regions;
}

void run_until(const Node& node, const Trial& trial, const std::function<bool()>& done) {
  if (!trial.polls) return sleep_until({&node}, done);
  while (!done()) node.progress();
}

// What one of the two processes does in a trial.
struct Rank {
  void send_bare() const {
    Bare program(device, peer);
    program.send();
    get_ready();
    program.outlive_reset();
    program.send();
    peer.hear<bool>();
  }

  void receive_bare() const {
    Bare program(device, peer);
    program.receive(false);
    get_ready();
    if (trial.both_ends) program.outlive_reset();
    conductor.say(program.receive(!trial.both_ends));
    peer.say(true);
  }

  // The message is accepted during the outage, so it cannot take the old link.
  void send_on_rebound() const {
    const Node node({.port = port.c_str()});
    const auto regions = trial.regions ? register_much(node) : std::list<Memory>();
    const Endpoint ep = node.connect(peer.hear<Address>());
    const Bytes message(8);
    send({&node}, ep.get(), message);
    check(flush({&node}, ep.get()));
    const int pauses = outages().paused;
    get_ready();
    run_until(node, trial, [&] { return outages().paused > pauses; });
    send({&node}, ep.get(), message);
    run_until(node, trial, [&] { return uct_ep_flush(ep.get(), 0, nullptr) == UCS_OK; });
    peer.hear<bool>();
  }

  void receive_on_rebound() const {
    Node node({.port = port.c_str()});
    std::vector<Clock::time_point> arrivals;
    node.on_message = [&](uint8_t*, size_t, unsigned) {
      arrivals.push_back(Clock::now());
      return UCS_OK;
    };
    peer.say(node.address());
    sleep_until({&node}, [&] { return arrivals.size() == 1; });
    get_ready();
    run_until(node, trial, [&] { return arrivals.size() == 2; });
    conductor.say(arrivals.back());
    peer.say(true);
  }

  void get_ready() const { conductor.say(true); }

  const Line& conductor;
  const Line& peer;
  Trial trial;
  std::string device;
  std::string port = device + ":1";
};

// An hns device has returned when its carrier has, which is the emulator's last announcement.
Clock::time_point reset_emulated(const std::string& name, std::chrono::milliseconds down) {
  const verbs::News news(verbs::News::Topic::kPorts);
  const int on = 1;
  verbs::check(setsockopt(news.fd(), SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on), "setsockopt");
  hns_emu::strike("reset", name, down.count());
  std::this_thread::sleep_for(down + 50ms);  // It keeps off the cores until the programs are done.
  hns_emu::await_calm();
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(timespec))> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  while (recvmsg(news.fd(), &message, 0) == 0) {
  }
  const cmsghdr* stamp = CMSG_FIRSTHDR(&message);
  require(stamp->cmsg_type == SCM_TIMESTAMPNS, "the emulator announces the carrier");
  const auto sent = rebound::protocol::load<timespec>(CMSG_DATA(stamp));
  return Clock::time_point(sent.tv_sec * 1s + sent.tv_nsec * 1ns);
}

// An rxe device comes with its port active, and has returned when the kernel announces it.
Clock::time_point reset_in_rig(const std::string& name, std::chrono::milliseconds down) {
  // The tool starts early and ends late, so as not to take a core from the programs.
  static Owned<FILE*> tool;
  // NOLINTBEGIN(cert-env33-c): the name has been checked.
  require(std::system(("rdma link delete " + name).c_str()) == 0, "the device is removed");
  const auto due = Clock::now() + down;
  tool = {popen("exec rdma -b -", "w"), pclose};
  // NOLINTEND(cert-env33-c)
  require(tool != nullptr, "the rdma tool starts");
  verbs::News news(verbs::News::Topic::kDevices);
  std::this_thread::sleep_until(due);
  fmt::print(tool.get(), "link add {} type rxe netdev eth{}\n", name, name.back());
  std::fflush(tool.get());
  for (pollfd event{news.fd(), POLLIN, 0};;) {
    require(poll(&event, 1, 30'000) == 1, "the device returns");
    const auto now = Clock::now();
    if (news.take()) return now;
  }
}

class Conductor {
 public:
  Conductor(const std::string& near, const std::string& far)
      : near_(near),
        sender_([&](const Line& line) { serve(line, true, near); }),
        receiver_([&](const Line& line) { serve(line, false, far); }) {
    for (const int end : between_) close(end);  // A rank must see the other one die.
    if (hns_emu::present()) return;
    require(access("/run/rxe-vm", F_OK) == 0 && (near == "rxe0" || near == "rxe1"),
            "it runs under hns-emu, or in the rig with one of its devices");
    // The programs must not keep it from reading the clock.
    const sched_param first{.sched_priority = 1};
    verbs::check(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &first), "SCHED_FIFO");
  }

  // In milliseconds.
  double measure(const Trial& trial) const {
    for (const Line* rank : ranks()) rank->say(trial);
    for (const Line* rank : ranks()) rank->hear<bool>();
    std::this_thread::sleep_for(30ms);  // Until the first message has been acknowledged.
    const auto back = (hns_emu::present() ? reset_emulated : reset_in_rig)(near_, trial.down);
    const auto delivered = receiver_.hear<Clock::time_point>();
    for (const Line* rank : ranks()) rank->hear<bool>();
    return std::chrono::duration<double, std::milli>(delivered - back).count();
  }

 private:
  std::array<const Line*, 2> ranks() const { return {&sender_, &receiver_}; }

  [[noreturn]] void serve(const Line& conductor, bool sends, const std::string& own) const {
    const Line peer(between_[sends]);
    close(between_[!sends]);
    for (;;) {
      const auto trial = conductor.hear<Trial>();
      const Rank rank{conductor, peer, trial, trial.both_ends ? near_ : own};
      if (trial.bare) {
        sends ? rank.send_bare() : rank.receive_bare();
      } else {
        sends ? rank.send_on_rebound() : rank.receive_on_rebound();
      }
      conductor.say(true);
    }
  }

  const std::string near_;
  const std::array<int, 2> between_ = Line::ends();
  cases::Process sender_;
  cases::Process receiver_;
};

void play(const Conductor& conductor, const Scene& scene, int rounds) {
  Trial reference = scene.trial;
  reference.bare = !scene.trial.regions;
  reference.regions = false;
  for (int round = 0; round < rounds; ++round) {
    const double against = conductor.measure(reference);
    fmt::print(R"({{"case": "device back to first message, {}", "unit": "ms", "value": {:.3f}, )"
               R"("reference": {:.3f}, "against": "{}", "at_most": {}}})"
               "\n",
               scene.title, conductor.measure(scene.trial), against,
               reference.bare ? "bare verbs" : "no regions", reference.bare ? 2 : 1.1);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace pause_bench

int main(int argc, char** argv) try {
  using namespace pause_bench;
  if (argc < 4) cases::fail("usage: pause_bench NEAR_DEVICE FAR_DEVICE SCENE=ROUNDS...");
  const Conductor conductor(argv[1], argv[2]);
  // Not counted: the first run of any code is slow, above all under QEMU.
  for (const bool bare : {true, false}) conductor.measure({.bare = bare});
  for (const std::string word : std::span(argv + 3, argv + argc)) {
    const size_t split = word.find('=');
    const auto* scene = std::ranges::find(kScenes, word.substr(0, split), &Scene::name);
    const long rounds = std::strtol(word.c_str() + split + 1, nullptr, 10);
    if (scene == kScenes.end() || rounds <= 0) {
      cases::fail("'" + word + "' is not one, both, polling, long or regions with =ROUNDS");
    }
    play(conductor, *scene, static_cast<int>(rounds));
  }
  return 0;
} catch (const std::exception& error) {
  cases::fail(error.what());
}
