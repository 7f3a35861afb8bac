// What the program is doing when the reset comes, and what it does to itself.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <thread>

#include "rows.hpp"

namespace fault_test {
namespace {

constexpr std::array kHeadStartMs{0, 25, -1, 50, 70, 35, -4, 60, 80};
constexpr int kRounds = 1 + kHeadStartMs.size();
constexpr int kRegions = 20;
constexpr size_t kRegionLength = 300'000;

// That the step ends only after the reset shows that the reset struck it.
void meet_held_reset(const std::function<void()>& step, bool needs_device) {
  hold_in_reset(device_of(0));
  std::this_thread::sleep_for(30ms);  // Until then the device looks healthy.
  std::atomic<bool> released = false;
  const std::jthread later([&] {
    std::this_thread::sleep_for(200ms);
    released = true;
    release();
  });
  step();
  require(released || !needs_device, "the reset did not hold the step up");
}

// In the first round the step begins within a reset. After that it meets one stage after another,
// or gets in first.
void race_with_reset(int round, const std::function<void()>& step, bool needs_device = true) {
  if (round == 0) return meet_held_reset(step, needs_device);
  const auto head_start = 1ms * kHeadStartMs[(round - 1) % kHeadStartMs.size()];
  const auto reset = [&] { strike("reset", device_of(round), 60); };
  if (head_start >= 0ms) {
    reset();
    std::this_thread::sleep_for(head_start);
    step();
  } else {
    const std::jthread later([&] {
      std::this_thread::sleep_for(-head_start);
      reset();
    });
    step();
  }
  await_calm();
}

// Each round has a new job.
Row in_new_jobs(const std::string& name, void (*run)(Job& job, int round)) {
  return {name, kRounds, [run](int count) {
            for (int round = 0; round < count; ++round) {
              Job job;
              run(job, round);
              job.end();
            }
          }};
}

// Each round begins with the same job's traffic flowing.
Row in_one_job(const std::string& name, int rounds, void (*run)(Job& job, int round)) {
  return {name, rounds, [run](int count) {
            Job job;
            job.start();
            for (int round = 0; round < count; ++round) {
              run(job, round);
              job.flow();
            }
            require(job.status(0).resumed > 0, "nothing was paused");
            job.end();
          }};
}

void at_start_up(Job& job, int round) {
  race_with_reset(round, [&] { job.open(); });
  job.connect();
  job.flow();
}

void at_connect(Job& job, int round) {
  job.open();
  job.connect();  // The link is made on first use.
  race_with_reset(round, [&] { job.flow(); });
}

// Both ends of a get are registered just then.
void at_registration(Job& job, int round) {
  race_with_reset(
      round, [&] { register_regions(job); }, false);
  get_regions(job);
}

// Settling is a flush, which alone must bring the target's memory up to date.
void at_flush(Job& job, int round) {
  race_with_reset(round, [&] { job.settle(); });
}

// Rank 0 sends, and leaves at once. All that was accepted must arrive, and rank 1 lose nothing.
template <class Leave>
void leave_in_reset(Job& job, int round, const Leave& leave) {
  job.start();
  job.settle();
  const Lane& lane = job.lanes()[0][1];
  const uint64_t earlier = lane.accepted;
  race_with_reset(round, [&] {
    job[0].post(leave);
    require(job[0].wait() == 0, "the rank failed as it left");
  });
  require(lane.accepted > earlier, "no last message was accepted");
  job.await("the last message", [&] { return lane.received >= lane.accepted; });
  require(lane.received == lane.accepted && !lane.wrong_message, "the last messages are wrong");
  job[1].ask([](Rank& rank) { rank.mixes.clear(); });
}

void at_close(Job& job, int round) {
  leave_in_reset(job, round, [](Rank& rank) {
    rank.mixes.at(1).flood();
    rank.close();
    _exit(0);  // Past the module's own care at exit.
  });
}

void at_exit(Job& job, int round) {
  leave_in_reset(job, round, [](Rank& rank) {
    for (int steps = 0; steps < 100; ++steps) rank.mixes.at(1).step();
    std::exit(0);
  });
}

// The rank whose device resets does not call UCX until it has recovered.
void when_idle(Job& job, int round) {
  job.settle();
  std::this_thread::sleep_for(50ms);  // For the module to stop ticking.
  Process& rank = job[round % 2];
  const int resumed = job.status(round % 2).resumed;
  rank.post([=](Rank&) { sleep_until({}, [=] { return outages().resumed > resumed; }); });
  strike("reset", device_of(round % 2), 30);
  rank.collect();
}

void while_asleep(Job& job, int round) {
  job.settle();
  const int resumed = job.status(0).resumed;
  strike("reset-all", device_of(0), 30);
  if (round % 2 == 0) job.await("recovery", [&] { return job.status(0).resumed > resumed; });
  wake_sleeper(job);
}

// Under the limit, rank 0 cannot rebuild after a reset.
void require_failure_that_names(Job& job, const std::string& limit, int resource, rlim_t value) {
  job.foresee_failure();
  const rlim_t before = job[0].ask([=](Rank&) { return set_limit(resource, value); });
  strike("reset", device_of(0), 30);
  job.await_failure(0, 1);
  job[0].ask([=](Rank&) { set_limit(resource, before); });
  const std::vector<std::string> errors = job[0].lines_with(" failed: ");
  require(errors.size() == 1 && errors[0].find(limit) != errors[0].npos, "no error names " + limit);
  job[0].close();
  job.await_failure(1, 0);
  job.end();
}

// For threads that start afterwards too.
void give_up_locking_privilege() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  syscall(SYS_capget, &header, sets.data());
  sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  require(syscall(SYS_capset, &header, sets.data()) == 0, "cannot give up CAP_IPC_LOCK");
}

// First the program registers too much, and then a rebuild has to.
void locked_memory(int) {
  const std::string limit = "32 KiB (ulimit -l)";
  // The rings of hns are pinned too, and a failure to make those is retried until the time-out.
  if (hns_emu::present()) shorten_timeout();
  Job job;
  // The emulator holds even root to a limit that has been lowered.
  if (!hns_emu::present()) job[0].ask([](Rank&) { give_up_locking_privilege(); });
  job.start();
  job.settle();
  job[0].ask([](Rank& rank) {
    Bytes memory(1 << 20);
    uct_mem_h region = nullptr;
    const rlim_t before = set_limit(RLIMIT_MEMLOCK, 32 << 10);
    const ucs_status_t status = uct_md_mem_reg(rank.node().md(), memory.data(), memory.size(),
                                               UCT_MD_MEM_ACCESS_ALL, &region);
    set_limit(RLIMIT_MEMLOCK, before);
    require(status == UCS_ERR_EXCEEDS_LIMIT, "registering past the limit did not fail so");
  });
  require_one_error(job[0], {limit});
  job.flow();
  require_failure_that_names(job, limit, RLIMIT_MEMLOCK, 32 << 10);
}

// A passing shortage is a pause, and a lasting one an error.
void descriptors(int) {
  shorten_timeout();
  Job job;
  job.start();
  const auto allow = [&](rlim_t count) {
    return job[0].ask([=](Rank&) { return set_limit(RLIMIT_NOFILE, count); });
  };
  const rlim_t plenty = allow(3);
  job[0].ask([](Rank&) {
    try {
      const Node second;
    } catch (const std::runtime_error&) {
      if (logged("limit of 3 descriptors (ulimit -n)") == 1) return;
    }
    require(false, "opening a node gave no error that names the limit");
  });
  strike("reset", device_of(0), 30);
  await_calm();
  job.await("the pause", [&] { return job.status(0).paused > 0; });
  std::this_thread::sleep_for(100ms);
  require(job.status(0).resumed == 0, "it was not held up");
  allow(plenty);
  job.await_traffic();
  require_failure_that_names(job, "(ulimit -n)", RLIMIT_NOFILE, 3);
}

}  // namespace

void register_regions(Job& job) {
  job.ask_all([](Rank& rank) {
    rank.memories.clear();
    for (int i = 0; i < kRegions; ++i) {
      rank.memories.emplace_back(rank.node(), kRegionLength, rank.index * 7);
    }
  });
}

Remote remote_region(Job& job, int rank, int index) {
  return job[rank].ask([index](Rank& self) {
    const Memory& memory = *std::next(self.memories.begin(), index);
    return Remote{memory.address(), memory.packed_key()};
  });
}

void get_regions(Job& job) {
  for (int i = 0; i < kRegions; ++i) {
    job[0].ask([i, remote = remote_region(job, 1, i)](Rank& rank) {
      const Memory& local = *std::next(rank.memories.begin(), i);
      const Endpoint ep = rank.node().connect(rank.lane_to(1).address);
      const Key key = unpack(rank.node(), remote.key);
      const uct_iov_t iov = local.iov(0, kRegionLength);
      submit({&rank.node()}, [&] {
        return uct_ep_get_zcopy(ep.get(), &iov, 1, remote.address, key->rkey, nullptr);
      });
      check(flush({&rank.node()}, ep.get()));
      require(local.bytes() == Bytes(kRegionLength, 7), "a get from new memory is wrong");
    });
  }
}

void wake_sleeper(Job& job) {
  const Lane& lane = job.lanes()[0][1];
  const uint64_t received = lane.received;
  job[0].ask([](Rank& rank) {
    for (const uint64_t accepted = rank.lane_to(1).accepted;
         rank.lane_to(1).accepted == accepted;) {
      rank.mixes.at(1).step();
    }
  });
  job.await("the sleeper to wake", [&] { return lane.received > received; });
}

rlim_t set_limit(int resource, rlim_t value) {
  rlimit limit{};
  getrlimit(resource, &limit);
  const rlim_t before = std::exchange(limit.rlim_cur, value);
  require(setrlimit(resource, &limit) == 0, "cannot set a limit");
  return before;
}

Rows program_rows() {
  return {in_new_jobs("reset-at-start-up", at_start_up),
          in_new_jobs("reset-at-connect", at_connect),
          in_one_job("reset-at-registration", kRounds, at_registration),
          in_one_job("reset-at-flush", kRounds, at_flush),
          in_new_jobs("reset-at-close", at_close),
          in_new_jobs("reset-at-exit", at_exit),
          in_one_job("reset-when-idle", 2, when_idle),
          in_one_job("reset-while-asleep", 4, while_asleep),
          {"locked-memory", 1, locked_memory},
          {"descriptors", 1, descriptors}};
}

}  // namespace fault_test
