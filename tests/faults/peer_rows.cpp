// Peers that die, fork, stop, or name memory that is not theirs.
#include <dirent.h>

#include <climits>
#include <fstream>
#include <set>
#include <thread>

#include "protocol/frame.hpp"
#include "rows.hpp"

namespace fault_test {
namespace {

using rebound::protocol::load;

constexpr int kVictim = 2;

// In a forked child, what only its parent's other threads pointed to looks leaked.
bool lost_threads = false;

void start_with_victim(Job& job) {
  job.start();
  job.foresee_failure();
}

// Call it as soon as the survivors have a way of finding out.
void require_only_victim_to_fail(Job& job) {
  const auto start = Clock::now();
  job.await("the survivors to notice",
            [&] { return job.status(0).failures > 0 && job.status(1).failures > 0; });
  require(Clock::now() - start < 2s, "the survivors took over 2 s to notice");
  job.ask_all([](Rank& rank) { rank.each_turn = nullptr; });
  for (const int rank : {0, 1}) {
    const ucs_status_t status = job.await_failure(rank, kVictim);
    require(status == UCS_ERR_CONNECTION_RESET, ucs_status_string(status));
    require_one_error(job[rank], {"is gone"});
  }
  job.flow();
  job.end();
}

// Every second time it is stopped first, so its NIC has acked all that the survivors may send.
void killed_peer(int count) {
  for (int round = 0; round < count; ++round) {
    Job job(3);
    start_with_victim(job);
    if (round % 2 == 1) {
      job[kVictim].signal(SIGSTOP);
      std::this_thread::sleep_for(100ms);
    }
    job[kVictim].kill();
    require_only_victim_to_fail(job);
  }
}

void killed_idle_peer(int) {
  Job job(3);
  start_with_victim(job);
  job.settle();
  job[kVictim].kill();
  job.ask_all([](Rank& rank) {
    rank.each_turn = [&rank] { uct_ep_check(rank.mixes.at(kVictim).endpoint(), 0, nullptr); };
  });
  require_only_victim_to_fail(job);
}

// It dies in the outage, and in later rounds in the middle of the rebuild.
void killed_in_recovery(int count) {
  for (int round = 0; round < count; ++round) {
    Job job(3);
    start_with_victim(job);
    const Status before = job.status(kVictim);
    hold_in_reset(device_of(kVictim));
    job.await("the pause", [&] { return job.status(kVictim).paused > before.paused; });
    if (round > 0) {
      job[kVictim].ask([](Rank&) { stop_at_next_qp(); });
      release();
      job.await("the rebuild", [&] { return job[kVictim].has_stopped(); });
    }
    job[kVictim].kill();
    release();
    require_only_victim_to_fail(job);
  }
}

// Its home address is silent, so only a call to its spare can show that it has died.
void killed_after_move(int) {
  Job job(3);
  start_with_victim(job);
  job.drive_away(kVictim, "gone", 30);
  await_calm();
  job.await_traffic();
  job[kVictim].kill();
  require_only_victim_to_fail(job);
}

// The survivors are idle until the newcomer listens, so their first calls reach it.
void killed_and_replaced(int) {
  set("CONTROL_PORTS", "31000-31999");  // A port that the kernel chose could not be taken at once.
  Job job(3);
  start_with_victim(job);
  job.settle();
  const uint16_t port = control_address(job, kVictim).port;
  job[kVictim].kill();
  set("CONTROL_PORTS", std::to_string(port));
  Process newcomer(0, 1, job.lanes(), devices_of(kVictim));
  newcomer.ask([](Rank& rank) { rank.open(true); });

  job.ask_all([](Rank& rank) { rank.flowing = true; });
  require_only_victim_to_fail(job);
  require(newcomer.ask([](Rank&) { return verb_counts().qps; }) == 0, "the newcomer made a link");
  newcomer.close();
  require(newcomer.output().empty(), "the newcomer was disturbed");
}

// What a process has open or mapped of devices and sockets. Emulated devices are sockets.
std::set<std::string> handles_of(pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  std::set<std::string> handles;
  const Owned<DIR*> descriptors(opendir((folder + "/fd").c_str()), closedir);
  require(descriptors != nullptr, "cannot read " + folder);
  while (const dirent* entry = readdir(descriptors.get())) {
    std::string target(PATH_MAX, '\0');
    target.resize(std::max<ssize_t>(
        readlinkat(dirfd(descriptors.get()), entry->d_name, target.data(), target.size()), 0));
    if (target.starts_with("socket:") || target.find("infiniband") != target.npos) {
      handles.insert(target);
    }
  }
  std::ifstream maps(folder + "/maps");
  for (std::string word; maps >> word;) {
    if (word.starts_with("/dev/infiniband")) handles.insert("a mapping of " + word);
  }
  return handles;
}

// A process that the victim has started, and that says "PID is ready" in its output.
class Offspring {
 public:
  Offspring(Job& job, size_t number) {
    job.await("the child", [&] { return job[kVictim].lines_with(" is ready").size() > number; });
    pid_ = std::stoi(job[kVictim].lines_with(" is ready")[number]);
  }
  Offspring(const Offspring&) = delete;
  Offspring& operator=(const Offspring&) = delete;
  ~Offspring() { kill(pid_, SIGKILL); }

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

// The children outlive their parent, and must not make it seem alive.
void forks(int) {
  Job job(3);
  job[kVictim].ask([](Rank&) {});
  const std::set<std::string> inherited = handles_of(job[kVictim].pid());
  start_with_victim(job);
  require(handles_of(job[kVictim].pid()).size() >= inherited.size() + 3, "the device is not seen");

  job[kVictim].ask([](Rank&) {
    // Its exit must not close what is its parent's.
    Child leaver([] {
      lost_threads = true;
      std::exit(0);
    });
    require(leaver.wait() == 0, "a forked child cannot exit");
    if (fork() == 0) {
      dprintf(STDOUT_FILENO, "%d is ready\n", getpid());
      sleep(300);
      _exit(0);
    }
  });
  const Offspring forked(job, 0);
  job[kVictim].ask([](Rank&) {
    require(std::system("sh -c 'echo $$ is ready; exec sleep 300' &") == 0, "system() failed");
  });
  const Offspring spawned(job, 1);
  for (const pid_t child : {forked.pid(), spawned.pid()}) {
    for (const std::string& handle : handles_of(child)) {
      require(inherited.contains(handle), "a child holds " + handle);
    }
  }

  job.await_traffic();
  require(job.status(kVictim).paused == 0, "the parent was disturbed");
  job.settle();
  job.flow();
  job[kVictim].kill();
  require_only_victim_to_fail(job);
}

// The emulator plays the NIC on the thread that posts, so a stop at a random moment can stop the
// NIC too. A pack callback runs under the module's lock, so nothing is being posted meanwhile.
void stop_in_traffic(Job& job) {
  if (!hns_emu::present()) return job[1].signal(SIGSTOP);
  job[1].ask([](Rank& rank) {
    rank.extra = rank.node().connect(rank.lane_to(0).address);
    rank.each_turn = [&rank, stopped = false]() mutable {
      const auto stop = [](void*, void* done) {
        *static_cast<bool*>(done) = raise(SIGSTOP) == 0;
        return size_t{0};
      };
      if (!stopped) uct_ep_am_bcopy(rank.extra.get(), 0, stop, &stopped, 0);
    };
  });
}

void stop_in_recovery(Job& job) {
  job[1].ask([](Rank&) { stop_at_next_qp(); });
  strike("reset", device_of(1), 30);
}

// The count is the length of the stop in seconds.
Row stopped(const std::string& name, void (*stop)(Job&)) {
  return {name, 3, [stop](int count) {
            const std::chrono::seconds length(count);
            require(length > shorten_timeout(), "the stop must outlast the time-out");
            Job job;
            job.start();
            stop(job);
            job.await("the stop", [&] { return job[1].has_stopped(); });
            std::this_thread::sleep_for(length);
            job[1].signal(SIGCONT);
            job.await_traffic();
            job.await("a recovery", [&] { return job.status(0).resumed > 0; });
            job.end();
          }};
}

enum class Flaw : uint8_t { kUnknownRegion, kFreedRegion, kBeforeRegion, kPastRegion };
enum class Store : uint8_t { kShortPut, kZeroCopyPut, kAtomic, kFetch };

constexpr size_t kRegion = 64;

// A region in the middle of zeroed memory, all of which is registered as another region.
Remote lay_bait(Rank& rank, Flaw flaw) {
  rank.memories.clear();
  const Memory& around = rank.memories.emplace_back(rank.node(), 3 * kRegion);
  Memory& region = rank.memories.emplace_front(rank.node(), around.data() + kRegion, kRegion - 4);
  Remote bait{region.address(), region.packed_key()};
  if (flaw == Flaw::kUnknownRegion) bait.key[5] ^= 1;
  if (flaw == Flaw::kBeforeRegion) bait.address -= 8;
  if (flaw == Flaw::kPastRegion) bait.address += kRegion - 8;  // Half of it is inside.
  if (flaw == Flaw::kFreedRegion) {
    region.deregister();
    rank.memories.emplace_front(rank.node(), region.data(), kRegion);  // It may get the same slot.
  }
  return bait;
}

// On an endpoint of its own, which shares its channel with the mix.
void take_bait(Rank& rank, const Remote& bait, Store store) {
  Node& node = rank.node();
  const Nodes nodes{&node};
  const Endpoint owner = node.connect(rank.lane_to(1).address);
  uct_ep_h ep = owner.get();
  const Key key = unpack(node, bait.key);
  const Memory ones(node, 8, 1);
  const uct_iov_t iov = ones.iov(0, 8);
  uint64_t fetched = 0;
  Completion completion;
  submit(nodes, [&] {
    const uint64_t at = bait.address;
    if (store == Store::kShortPut) return uct_ep_put_short(ep, ones.data(), 8, at, key->rkey);
    if (store == Store::kZeroCopyPut)
      return uct_ep_put_zcopy(ep, &iov, 1, at, key->rkey, &completion);
    if (store == Store::kAtomic)
      return uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, at, key->rkey);
    return uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &fetched, at, key->rkey, &completion);
  });
  try_send(ep, {1});  // Nor may what follows have any effect.

  require(flush(nodes, ep) == UCS_ERR_CONNECTION_RESET, "the sender's flush did not fail");
  if (store == Store::kZeroCopyPut || store == Store::kFetch) {
    require(completion.done() && completion.status == UCS_ERR_CONNECTION_RESET,
            "the operation did not fail");
  }
  require(node.failures == decltype(node.failures){{ep, UCS_ERR_CONNECTION_RESET}},
          "the handler was not called for just that endpoint");
  node.failures.clear();
}

void bad_frame(int count) {
  Job job;
  job.start();
  for (int round = 0; round < 16 * count; ++round) {
    const auto flaw = static_cast<Flaw>(round % 4);
    const auto store = static_cast<Store>(round / 4 % 4);
    const Remote bait = job[1].ask([=](Rank& rank) { return lay_bait(rank, flaw); });
    if (round % 5 == 0) strike("reset", device_of(round), 30);
    job[0].ask([=](Rank& rank) { take_bait(rank, bait, store); });
    job.await_traffic();
    job[1].ask([](Rank& rank) {
      require(rank.memories.back().bytes() == Bytes(3 * kRegion), "a bad frame was stored");
      require(rank.node().messages.empty(), "a message behind a bad frame arrived");
    });
  }
  job.end();
}

}  // namespace

[[gnu::visibility("default")]] int skips_leak_check() __asm__("__lsan_is_turned_off");
int skips_leak_check() {
  return lost_threads ? 1 : 0;
}

rebound::protocol::InterfaceAddress control_address(Job& job, int rank) {
  const Lane& lane = job.lanes()[rank == 0 ? 1 : 0][rank];
  return load<rebound::protocol::InterfaceAddress>(lane.address.iface.data());
}

Rows peer_rows() {
  return {{"killed-peer", 2, killed_peer},
          {"killed-idle-peer", 1, killed_idle_peer},
          {"killed-in-recovery", 2, killed_in_recovery},
          {"killed-after-move", 1, killed_after_move},
          {"killed-and-replaced", 1, killed_and_replaced},
          {"fork", 1, forks},
          stopped("stopped-peer", stop_in_traffic),
          stopped("stopped-in-recovery", stop_in_recovery),
          {"bad-frame", 1, bad_frame}};
}

}  // namespace fault_test
