// Puts, gets and keys.
#include <algorithm>
#include <array>
#include <optional>

#include "scenarios.hpp"

namespace ucp_test {
namespace {

constexpr size_t kLarge = 256 * 1024;

bool is_clear(std::string_view bytes) {
  return bytes[0] == 0 && bytes.substr(1) == bytes.substr(0, bytes.size() - 1);
}

enum class Signal { kFlag, kLastByte };

// The target takes each put out of a ring of slots as soon as its signal shows, and clears the
// slot. Only half of the ring is ever open to the initiator, so a late write meets a cleared slot.
template <Signal Kind>
void reuse(const Goal& goal) {
  constexpr uint64_t kSlots = 16;
  constexpr uint64_t kOpen = kSlots / 2;
  constexpr size_t kSlot = 320 * 1024;
  struct Turns {
    std::atomic<uint64_t> taken;
    std::atomic<uint64_t> total;  // Zero until the initiator has finished.
  };
  const Shared<Turns> turns;
  const auto slot = [](uint64_t turn) { return turn % kSlots * kSlot; };
  const auto flag = [&](uint64_t turn) { return slot(turn) + kSlot - sizeof(uint64_t); };
  const auto payload = [](uint64_t turn) {
    return pattern(turn, varied_size(turn + turn / kSlots));
  };

  const auto initiator = [&](Node& node, const Access& access) {
    const Memory sources(node.context, kSlots * kSlot);
    const uint64_t one = 1;
    std::deque<Requests> in_flight;
    uint64_t turn = 0;
    for (; !node.team.weathered(goal.recoveries); ++turn) {
      wait_until([&] { return turn < turns->taken + kOpen; }, node.worker.progress);
      if (in_flight.size() == kOpen) {
        node.worker.finish(in_flight.front());
        in_flight.pop_front();
        std::ranges::fill(sources.part(slot(turn - kOpen), payload(turn - kOpen).size()), '?');
      }
      const size_t length = payload(turn).copy(sources.data() + slot(turn), kSlot);
      Requests& requests = in_flight.emplace_back();
      requests.push_back(access.remote.put(slot(turn), sources.view(slot(turn), length)));
      if (Kind == Signal::kLastByte) continue;
      node.worker.fence();
      requests.push_back(
          turn % 3 == 0
              ? access.remote.atomic(UCP_ATOMIC_OP_ADD, flag(turn), one)
              : access.remote.put(flag(turn), {reinterpret_cast<const char*>(&one), sizeof one}));
    }
    for (Requests& requests : in_flight) node.worker.finish(requests);
    node.worker.finish(access.endpoint.flush());
    turns->total = turn;
  };
  const auto owner = [&](const Memory& memory) {
    for (uint64_t turn = 0;; turns->taken = ++turn) {
      const std::string_view expected = payload(turn);
      const auto signal =
          memory.word<char>(Kind == Signal::kFlag ? flag(turn) : slot(turn) + expected.size() - 1);
      wait_until([&] { return signal != 0 || turns->total != 0; });
      if (turn != 0 && turn == turns->total) return;
      require(memory.view(slot(turn), expected.size()) == expected,
              "a signal came before its data");
      if (Kind == Signal::kFlag) require_equal(signal.exchange(0), 1, "the flag");
      std::ranges::fill(memory.part(slot(turn), expected.size()), 0);
      require(is_clear(memory.view(slot(turn + kOpen), kSlot)), "a cleared slot was written");
    }
  };
  const auto verdict = [&](const Memory& memory) {
    require(is_clear(memory.view(0, kSlots * kSlot)), "a cleared slot was written");
  };
  PassiveTarget{1, kSlots * kSlot, initiator, owner, verdict}.run();
}

// Writes the first kLarge bytes, and reads them back in each way that there is.
void use_key(const Worker& worker, const Remote& remote, uint64_t seed) {
  const std::string_view bytes = pattern(seed, kLarge);
  worker.finish(remote.put(0, bytes.substr(0, 16)));
  worker.finish(remote.put(16, bytes.substr(16)));
  worker.fence();
  for (const size_t length : {kLarge, size_t{24}}) {
    std::string copy(length, 0);
    worker.finish(remote.get(0, copy));
    require(bytes.starts_with(copy), "a get differs from the put before it");
  }
  uint64_t word = 0;
  worker.finish(remote.atomic(UCP_ATOMIC_OP_OR, 0, uint64_t{0}, &word));
  require(std::memcmp(&word, bytes.data(), sizeof word) == 0, "an atomic fetched other bytes");
}

// Rank 0 owns the memory, and sleeps. Rank 1 uses one key all along and keeps another for the end,
// when it also hands both to rank 2, which starts UCX only then.
void old_keys(const Goal& goal) {
  Team::run(3, [&](Team& team) {
    if (team.rank() == 2) {
      for (int i = 0; i < 3; ++i) team.gather({});
      team.barrier();
      const std::string address = team.gather({})[1];
      const std::array keys{team.gather({})[1], team.gather({})[1]};
      {
        const Context context;
        const Worker worker(context);
        const Endpoint endpoint(worker, address);
        endpoint.require_native();
        for (const std::string& key : keys) use_key(worker, Remote(endpoint, key), 2);
      }
      team.barrier();
      return;
    }
    const Context context;
    const Worker worker(context);
    const Memory busy(context, kLarge);
    const Memory spare(context, kLarge);
    const std::string address = team.gather(worker.address())[0];
    const std::array keys{team.gather(busy.pack())[0], team.gather(spare.pack())[0]};
    std::deque<Memory> decoys;
    team.restart_count();
    if (team.rank() == 0) {
      // These take the hardware keys that the first two had before the resets.
      wait_until([&] { return team.weathered(goal.recoveries); });
      for (int i = 0; i < 8; ++i) decoys.emplace_back(context, kLarge);
      team.barrier();
    } else {
      const Endpoint endpoint(worker, address);
      endpoint.require_native();
      const Remote used(endpoint, keys[0]);
      const Remote kept(endpoint, keys[1]);
      uint64_t round = 3;
      const Chore traffic = [&] {
        use_key(worker, used, round++);
        return true;
      };
      wait_until([&] { return team.weathered(goal.recoveries); }, traffic);
      team.barrier(traffic);
      use_key(worker, kept, 1);
    }
    for (const std::string& handed : {address, keys[0], keys[1]}) team.gather(handed);
    team.barrier();
    if (team.rank() != 0) return;
    for (const Memory* memory : {&busy, &spare}) {
      require(memory->view(0, kLarge) == pattern(2, kLarge), "a handed key wrote other bytes");
    }
    for (const Memory& decoy : decoys) {
      require(is_clear(decoy.view(0, kLarge)), "an old key reached newer memory");
    }
  });
}

// Both ranks register during an outage. Each puts from its new memory to the other's.
void late_memory(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team);
    const int peer = 1 - team.rank();
    const Memory early(node.context, kLarge);
    const Endpoint endpoint(node.worker, node.addresses[peer]);
    endpoint.require_native();
    const Remote old(endpoint, team.gather(early.pack())[peer]);
    for (uint64_t round = 0; !node.all(round >= goal.recoveries && team.weathered(goal.recoveries));
         ++round) {
      std::optional<Request> traffic;
      wait_until([&] { return team.paused(); },
                 [&] {
                   if (!traffic || traffic->status() != UCS_INPROGRESS) {
                     traffic = old.put(0, pattern(0, kLarge));
                   }
                   return node.worker.progress();
                 });
      const Memory late(node.context, 2 * kLarge);
      const Remote remote(endpoint, team.gather(late.pack(), node.worker.progress)[peer]);
      pattern(2 * round + peer, kLarge).copy(late.data() + kLarge, kLarge);
      use_key(node.worker, remote, round);
      node.worker.finish(remote.put(0, late.view(kLarge, kLarge)));
      if (traffic) node.worker.finish(*traffic);
      node.worker.finish(endpoint.flush());
      team.barrier();
      require(late.view(0, kLarge) == pattern(2 * round + team.rank(), kLarge),
              "memory that was registered in an outage holds other bytes");
    }
  });
}

// Neither process calls UCX between the posting of a round's operations and their effect.
void both_away(const Goal& goal) {
  constexpr size_t kWord = 0;
  constexpr size_t kSmall = 64;
  constexpr size_t kWritten = 4096;
  constexpr size_t kRead = kWritten + kLarge;
  struct Rounds {
    std::atomic<uint64_t> seen;
    std::atomic<bool> over;
  };
  const Shared<Rounds> rounds;
  const auto initiator = [&](Node& node, const Access& access) {
    const Memory copy(node.context, kLarge);
    const uint64_t one = 1;
    uint64_t recoveries_away = 0;
    for (uint64_t round = 1;
         recoveries_away < goal.recoveries || !node.team.weathered(goal.recoveries); ++round) {
      wait_until([&] { return rounds->seen == round; });
      std::ranges::fill(copy.part(0, kLarge), 0);
      Requests requests;
      requests.push_back(access.remote.get(kRead, copy.part(0, kLarge)));
      requests.push_back(access.remote.put(kWritten, pattern(round, kLarge)));
      requests.push_back(access.remote.put(kSmall, pattern(round, 16)));
      requests.push_back(access.remote.atomic(UCP_ATOMIC_OP_ADD, kWord, one));
      const uint64_t before = node.team.recoveries();
      wait_until([&] { return copy.view(0, kLarge) == pattern(0, kLarge); });
      wait_until([&] { return rounds->seen == round + 1; });
      recoveries_away += node.team.recoveries() - before;
      node.worker.finish(requests);
    }
    rounds->over = true;
  };
  const auto owner = [&](const Memory& memory) {
    pattern(0, kLarge).copy(memory.data() + kRead, kLarge);
    for (uint64_t round = 1; !rounds->over; ++round) {
      rounds->seen = round;
      wait_until([&] {
        return rounds->over || (memory.word<uint64_t>(kWord) == round &&
                                memory.view(kSmall, 16) == pattern(round, 16) &&
                                memory.view(kWritten, kLarge) == pattern(round, kLarge));
      });
    }
  };
  PassiveTarget{1, kRead + kLarge, initiator, owner}.run();
}

}  // namespace

Scenarios memory_scenarios() {
  return {{"flag", reuse<Signal::kFlag>},
          {"last_byte", reuse<Signal::kLastByte>},
          {"old_keys", old_keys},
          {"late_memory", late_memory},
          {"both_away", both_away}};
}

}  // namespace ucp_test
