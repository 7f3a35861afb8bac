// Ranks that have a spare device to move to.
#include <algorithm>
#include <thread>

#include "rows.hpp"

namespace fault_test {
namespace {

constexpr uint32_t kMostDevices = 16;

hns_emu::Usage usage_on(Job& job, int rank, uint32_t device) {
  return job[rank].ask([device](Rank&) { return hns_emu::usage(device); });
}

hns_emu::Usage spare_usage(Job& job, int rank) {
  return usage_on(job, rank, number_of(spare_of(rank)));
}

// No rank may have so much as opened a device that it was not given.
void end_within_bounds(Job& job) {
  for (const int rank : job.ranks()) {
    for (uint32_t device = 0; device < kMostDevices; ++device) {
      require(device == number_of(device_of(rank)) || device == number_of(spare_of(rank)) ||
                  usage_on(job, rank, device) == hns_emu::Usage{},
              "a rank uses a device that is not allowed");
    }
  }
  job.end();
}

// Rank 0 sends, and rank 1 too if both lose their device. The keys of the mixes are from before.
Row gone_at(const std::string& name, const std::vector<int>& victims) {
  return {"gone-at-" + name, 1, [victims](int) {
            Job job;
            Job late;  // Its first call is made when the home address no longer answers.
            late.open();
            late.connect();
            job.start();
            if (victims.size() == 1) {
              job.settle();
              job[0].ask([](Rank& rank) { rank.flowing = true; });
              job.await_traffic(0, 1);
            }
            for (const int victim : victims) {
              if (victim != victims[0] && device_of(victim) == device_of(victims[0])) continue;
              strike("gone", device_of(victim), 60);
              register_regions(job);
              get_regions(job);
              await_calm();
              job.await_traffic(0, 1);
            }
            register_regions(job);
            get_regions(job);
            job.flow();
            late.flow();
            for (const int victim : victims) {
              require(job.status(victim).moved == 1, "the rank did not move once");
              require(!hns_emu::present() || spare_usage(job, victim).qps == 1,
                      "the link is not on the spare");
            }
            end_within_bounds(late);
            end_within_bounds(job);
          }};
}

// The transfers that it catches wait until the time-out has the device closed.
void stuck_with_spare(int) {
  shorten_timeout();
  Job job;
  job.start();
  job.drive_away(0, "stuck", 30);
  await_calm();
  job.await_traffic();
  job.settle();
  job.flow();
  end_within_bounds(job);
}

enum class Cargo : uint8_t { kMessages, kGets, kPuts };

// What rank 0 has in flight as a reset strikes. It is more than a failing NIC lets through.
class Flight {
 public:
  static constexpr size_t kPieces = 16;
  static constexpr size_t kPiece = 16384;
  static constexpr size_t kLength = kPieces * kPiece;

  // The one of this process.
  static Flight& own() {
    static Flight flight;
    return flight;
  }

  void start(Rank& rank, Cargo cargo, const Remote& remote) {
    const Nodes nodes{&rank.node()};
    const Memory& local = rank.memories.front();
    key_ = unpack(rank.node(), remote.key);
    for (size_t i = 0; i < kPieces; ++i) {
      if (cargo == Cargo::kMessages) {
        uct_test::send(nodes, rank.extra.get(), Bytes(8000));
        continue;
      }
      const uct_iov_t iov = local.iov(i * kPiece, kPiece);
      pieces_[i] = {{give_back, 1, UCS_OK}, iov.buffer};
      const auto post = cargo == Cargo::kGets ? uct_ep_get_zcopy : uct_ep_put_zcopy;
      submit(nodes, [&] {
        return post(rank.extra.get(), &iov, 1, remote.address + i * kPiece, key_->rkey,
                    &pieces_[i]);
      });
    }
  }

  bool waits() const {
    return std::ranges::any_of(pieces_, [](const Piece& piece) { return piece.count > 0; });
  }

  void finish(Rank& rank) {
    check(flush({&rank.node()}, rank.extra.get()));
    require(!waits(), "a flush has overtaken a transfer");
    for (const Piece& piece : pieces_) check(piece.status);
    hns_emu::allow(rank.memories.front().data(), kLength);
    key_.reset();
  }

 private:
  struct Piece : uct_completion_t {
    void* buffer;
  };

  static void give_back(uct_completion_t* completion) {
    hns_emu::forbid(static_cast<Piece*>(completion)->buffer, kPiece);
  }

  std::array<Piece, kPieces> pieces_{};
  Key key_;
};

size_t messages_at(Job& job, int rank) {
  return job[rank].ask([](Rank& self) { return self.node().messages.size(); });
}

void send_some(Job& job, int rank, size_t count) {
  job[rank].ask([count](Rank& self) {
    for (size_t i = 0; i < count; ++i) uct_test::send({&self.node()}, self.extra.get(), {1});
  });
}

void count_up(Rank& rank, const Remote& counter) {
  const Key key = unpack(rank.node(), counter.key);
  for (uint64_t expected = 0; expected < 50; ++expected) {
    uint64_t fetched = UINT64_MAX;
    Completion completion;
    submit({&rank.node()}, [&] {
      return uct_ep_atomic64_fetch(rank.extra.get(), UCT_ATOMIC_OP_ADD, 1, &fetched,
                                   counter.address, key->rkey, &completion);
    });
    progress_until({&rank.node()}, [&] { return completion.done(); });
    check(completion.status);
    require(fetched == expected, "an atomic did not take effect once");
  }
}

// Returns whether the reset held a transfer up, if there were any.
bool go_on_unfenced(Job& job, int victim, Cargo cargo) {
  job.settle();
  job.ask_all([](Rank& rank) {
    rank.memories.clear();
    rank.memories.emplace_back(rank.node(), Flight::kLength);
    rank.memories.emplace_back(rank.node(), sizeof(uint64_t));
  });
  const Remote remote = remote_region(job, 1, 0);
  const auto start = [=](Rank& rank) { Flight::own().start(rank, cargo, remote); };
  const auto finish = [](Rank& rank) { Flight::own().finish(rank); };
  job[0].ask(start);  // So that the next ones need not wait for a key.
  job[0].ask(finish);
  const size_t sent = cargo == Cargo::kMessages ? Flight::kPieces : 0;
  job.await("the first messages", [&] { return messages_at(job, 1) == sent; });
  job.ask_all([](Rank& rank) {
    rank.node().messages.clear();
    std::memset(rank.memories.front().data(), 1 + rank.index, Flight::kLength);
  });

  const int moved = job.status(victim).moved;
  hold_in_reset(device_of(victim));
  job[0].ask(start);
  job.await("the move", [&] { return job.status(victim).moved > moved; });
  constexpr size_t kMessages = 50;
  for (const int rank : {0, 1}) send_some(job, rank, kMessages);
  job.await("messages against the flight", [&] { return messages_at(job, 0) == kMessages; });
  const auto all_arrived = [&] { return messages_at(job, 1) == sent + kMessages; };
  const auto holds = [&](int rank, uint8_t byte) {
    return job[rank].ask([byte](Rank& self) {
      return self.memories.front().bytes() == Bytes(Flight::kLength, byte);
    });
  };
  if (cargo == Cargo::kPuts) {
    require(messages_at(job, 1) == 0 || holds(1, 1), "a message has overtaken a put");
  } else {
    job.await("messages behind the flight", all_arrived);
    job[1].ask([counter = remote_region(job, 0, 1)](Rank& rank) { count_up(rank, counter); });
  }
  if (cargo == Cargo::kMessages) job.flow();  // New transfers have nothing to wait for.
  const bool waited = job[0].ask([](Rank&) { return Flight::own().waits(); });

  release();
  job[0].ask(finish);
  job.await("the last messages", all_arrived);
  require(holds(0, cargo == Cargo::kGets ? 2 : 1) && holds(1, cargo == Cargo::kPuts ? 1 : 2),
          "a transfer is wrong");
  job.ask_all([](Rank& rank) { rank.node().messages.clear(); });
  job.flow();
  for (const int rank : {0, 1}) job.await_return(rank);
  return waited || cargo == Cargo::kMessages;
}

// The reset does not end until all that need not wait for its fence has got through.
void unfenced(int count) {
  set("FAILBACK_DELAY", "0");
  Job job;
  job.start();
  job.ask_all(
      [](Rank& rank) { rank.extra = rank.node().connect(rank.lane_to(1 - rank.index).address); });
  for (int round = 0; round < count; ++round) {
    for (int tries = 1; !go_on_unfenced(job, round % 2, static_cast<Cargo>(round % 3)); ++tries) {
      require(tries < 10, "transfers do not wait for the fence");
    }
  }
  end_within_bounds(job);
}

// No port goes down, and neither side can tell whose is at fault.
void blackhole_moves(int) {
  set("FAILBACK_DELAY", "inf");
  Job job;
  job.start();
  strike("blackhole", device_of(0), kHeld);
  job.await("the move", [&] { return job.status(0).moved > 0; });
  job.await_traffic();
  job.settle();
  job.flow();
  release();
  end_within_bounds(job);
}

void failback(int count) {
  constexpr auto kDelay = 100ms;
  set("FAILBACK_DELAY", std::to_string(kDelay.count()) + "ms");
  Job job;
  job.start();
  for (int round = 0; round < count; ++round) {
    const int rank = round % 2;
    job.drive_away(rank,
                   round % 3 == 0   ? "port-flap"
                   : round % 3 == 1 ? "reset"
                                    : "gid-change",
                   kHeld);
    const auto still_down = Clock::now();
    release();
    job.await("the move back", [&] { return job.status(rank).returned == job.status(rank).moved; });
    require(Clock::now() - still_down >= kDelay, "it moved back before the delay");
    for (const int each : {0, 1}) job.await_return(each);
    job.await("the spare to be left", [&] { return spare_usage(job, rank).qps == 0; });
  }
  end_within_bounds(job);
}

// The flaps go on for several times the delay. Only a busy machine leaves a lull as long as that.
void flapping_port(int count) {
  constexpr auto kDelay = 200ms;
  set("FAILBACK_DELAY", std::to_string(kDelay.count()) + "ms");
  Job job;
  job.start();
  job.drive_away(0, "port-flap", kHeld);
  job.await_traffic();
  auto last = Clock::now();
  int lulls = 0;
  for (int flap = 0; flap < count; ++flap) {
    const auto start = Clock::now();
    if (flap == 0) release();
    strike("port-flap", device_of(0), 10);
    await_calm();
    lulls += Clock::now() - std::exchange(last, start) >= kDelay;
  }
  const Status status = job.status(0);
  lulls += Clock::now() - last >= kDelay;
  require(status.returned <= lulls && status.moved <= 1 + lulls,
          "it moved away " + std::to_string(status.moved) + " times, and back " +
              std::to_string(status.returned));
  job.await_return(0);
  end_within_bounds(job);
}

// Rank 0 has nowhere to move to.
void pause_through(Job& job, const std::string& kind, const std::string& device) {
  const int moved = job.status(0).moved;
  const int paused = job.status(0).paused;
  strike(kind, device, kHeld);
  job.await("the pause", [&] { return job.status(0).paused > paused; });
  std::this_thread::sleep_for(100ms);
  require(job.status(0).moved == moved, "it moved to a device that it cannot use");
  release();
  job.await_traffic();
}

void home_lost(int) {
  Job job;
  job.start();
  job.survive("reset-all", 30, 2);
  strike("gone", device_of(0), 30);
  await_calm();
  job.await_traffic();
  pause_through(job, "reset", spare_of(0));
  end_within_bounds(job);
}

// With no failback, only the loss of the spare brings the traffic home.
void spare_lost(int) {
  set("FAILBACK_DELAY", "inf");
  Job job;
  job.start();
  job.drive_away(0, "port-flap", kHeld);
  job.await_traffic();
  release();
  std::this_thread::sleep_for(100ms);
  job.await_traffic();
  require(job.status(0).returned == 0, "it moved back, though the delay is endless");
  strike("gone", spare_of(0), 30);
  await_calm();
  job.await_return(0);
  pause_through(job, "reset", device_of(0));
  end_within_bounds(job);
}

void standby_idle(int) {
  Job job;
  job.start();
  job.settle();
  const std::array before{spare_usage(job, 0), spare_usage(job, 1)};
  job.flow();
  register_regions(job);
  get_regions(job);
  for (const int rank : {0, 1}) {
    const hns_emu::Usage usage = spare_usage(job, rank);
    require(usage.qps == 0 && usage.regions == 0, "the spare has a link or a registration");
    require(usage.pinned_bytes == before[rank].pinned_bytes, "memory was pinned for the spare");
  }
  // Nor does its own failure matter.
  const Status calm = job.status(0);
  strike("reset", spare_of(0), 30);
  await_calm();
  job.await_traffic();
  const Status status = job.status(0);
  require(status.paused == 0 && status.verbs.qps == calm.verbs.qps, "the spare's reset was felt");
  end_within_bounds(job);
}

void failover_off(int) {
  set("FAILOVER", "n");
  Job job;
  job.start();
  pause_through(job, "reset", device_of(0));
  for (const int rank : {0, 1}) {
    require(spare_usage(job, rank) == hns_emu::Usage{}, "the other device was opened");
  }
  end_within_bounds(job);
}

// The sleeper's device fails while nothing is being sent, and later returns.
void asleep_in_move(int count) {
  set("FAILBACK_DELAY", "0");
  Job job;
  job.start();
  for (int round = 0; round < count; ++round) {
    job.settle();
    strike(round % 2 == 0 ? "port-flap" : "reset", device_of(1), kHeld);
    std::this_thread::sleep_for(50ms);  // Until the fault shows, and the module stops ticking.
    for (int i = 0; i < 3; ++i) wake_sleeper(job);
    release();
    job.settle();
    std::this_thread::sleep_for(50ms);
    wake_sleeper(job);
    job.flow();
    for (const int rank : {0, 1}) job.await_return(rank);
  }
  end_within_bounds(job);
}

}  // namespace

Rows failover_rows() {
  return {gone_at("sender", {0}),
          gone_at("receiver", {1}),
          gone_at("both", {0, 1}),
          {"stuck-with-spare", 1, stuck_with_spare},
          {"unfenced", 6, unfenced},
          {"blackhole-moves", 1, blackhole_moves},
          {"failback", 3, failback},
          {"flapping-port", 25, flapping_port},
          {"home-lost", 1, home_lost},
          {"spare-lost", 1, spare_lost},
          {"standby-idle", 1, standby_idle},
          {"failover-off", 1, failover_off},
          {"asleep-in-move", 2, asleep_in_move}};
}

}  // namespace fault_test
