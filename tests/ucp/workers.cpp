// The ways in which programs arrange and drive their workers.
#include <poll.h>

#include <array>
#include <set>
#include <thread>

#include "scenarios.hpp"

namespace ucp_test {
namespace {

void trade_until_weathered(Node& node, const Endpoint& endpoint, const Goal& goal) {
  for (uint64_t round = 0; !node.all(node.team.weathered(goal.recoveries)); ++round) {
    trade_messages(endpoint, round);
  }
}

// Rank 0 sleeps in ucp_worker_wait, and rank 1 on the descriptor that it got before any reset.
// Neither has a time-out, so a lost wake-up hangs.
void wakeup(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team, {.more_features = UCP_FEATURE_WAKEUP});
    pollfd events{.events = POLLIN};
    check(ucp_worker_get_efd(node.worker.get(), &events.fd), "ucp_worker_get_efd");
    uint64_t sleeps = 0;
    node.worker.await = [&] {
      if (node.worker.progress()) return true;
      if (team.rank() == 0) {
        check(ucp_worker_wait(node.worker.get()), "ucp_worker_wait");
      } else {
        const ucs_status_t armed = ucp_worker_arm(node.worker.get());
        if (armed == UCS_ERR_BUSY) return true;
        check(armed, "ucp_worker_arm");
        require(poll(&events, 1, -1) == 1 && events.revents == POLLIN, "the descriptor failed");
      }
      ++sleeps;
      return true;
    };
    const int peer = 1 - team.rank();
    const Memory memory(node.context, kLongestPattern);
    const Endpoint endpoint(node.worker, node.addresses[peer]);
    endpoint.require_native();
    const Remote remote(endpoint, team.gather(memory.pack())[peer]);
    uint64_t adds = 0;
    for (uint64_t round = 0; !node.all(team.weathered(goal.recoveries)); ++round) {
      trade_messages(endpoint, round);
      // No message follows these, so only their own completions can wake the worker.
      uint64_t before = 0;
      node.worker.finish(remote.atomic(UCP_ATOMIC_OP_ADD, 0, uint64_t{1}, &before));
      require_equal(before, adds++, "a fetched value");
      node.worker.finish(remote.put(64, pattern(round, varied_size(round))));
      node.worker.finish(endpoint.flush());
    }
    require(sleeps > 0, "the worker never slept");
  });
}

// Each rank reads the other's stream in pieces that differ from those written.
void stream(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team, {.more_features = UCP_FEATURE_STREAM});
    const Endpoint endpoint(node.worker, node.addresses[1 - team.rank()]);
    endpoint.require_native();
    const ucp_request_param_t plain{};
    const ucp_request_param_t whole{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                    .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    std::string received(kLongestPattern, 0);
    for (uint64_t round = 0; !node.all(team.weathered(goal.recoveries)); ++round) {
      const std::string_view bytes = pattern(round, received.size());
      Requests requests;
      for (size_t done = 0, turn = round; done < bytes.size(); ++turn) {
        const std::string_view piece = bytes.substr(done, varied_size(turn));
        requests.emplace_back(
            ucp_stream_send_nbx(endpoint.get(), piece.data(), piece.size(), &plain));
        done += piece.size();
      }
      for (size_t done = 0, turn = round + 3; done < bytes.size(); ++turn) {
        const size_t length = std::min(varied_size(turn) + 5, bytes.size() - done);
        size_t at_once = 0;
        node.worker.finish(Request(
            ucp_stream_recv_nbx(endpoint.get(), &received[done], length, &at_once, &whole)));
        done += length;
      }
      node.worker.finish(requests);
      require(received == bytes, "the stream holds other bytes");
    }
  });
}

constexpr size_t kThreads = 4;

void in_threads(const std::function<void(size_t)>& work) {
  std::array<std::jthread, kThreads> threads;
  for (size_t i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
}

// The threads share one worker and one endpoint.
void threads(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team, {}, UCS_THREAD_MODE_MULTI);
    const int peer = 1 - team.rank();
    const Memory memory(node.context, kThreads * sizeof(uint64_t));
    const Endpoint endpoint(node.worker, node.addresses[peer]);
    endpoint.require_native();
    const Remote remote(endpoint, team.gather(memory.pack())[peer]);
    for (uint64_t round = 0; !node.all(team.weathered(goal.recoveries)); round += 4) {
      in_threads([&](size_t thread) {
        for (uint64_t turn = round; turn < round + 4; ++turn) {
          trade_messages(endpoint, turn, thread);
          uint64_t before = 0;
          node.worker.finish(
              remote.atomic(UCP_ATOMIC_OP_ADD, thread * sizeof before, uint64_t{1}, &before));
          require_equal(before, turn, "a fetched value");
        }
      });
    }
  });
}

// Each thread has a worker. Two are of a context that lasts, and two of one that is made anew for
// each round, and so is also opened and closed in outages.
void contexts(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    const Context lasting;
    const std::array<Worker, 2> old{Worker(lasting, UCS_THREAD_MODE_SERIALIZED),
                                    Worker(lasting, UCS_THREAD_MODE_SERIALIZED)};
    for (uint64_t round = 0; !team.all(team.weathered(goal.recoveries)); round += 8) {
      const Context passing;
      const std::array<Worker, 2> fresh{Worker(passing, UCS_THREAD_MODE_SERIALIZED),
                                        Worker(passing, UCS_THREAD_MODE_SERIALIZED)};
      const std::array<const Worker*, kThreads> workers{&old[0], &old[1], &fresh[0], &fresh[1]};
      const Chore progress_all = [&] {
        bool busy = false;
        for (const Worker* worker : workers) busy |= worker->progress();
        return busy;
      };
      std::deque<Endpoint> endpoints;
      for (const Worker* worker : workers) {
        endpoints.emplace_back(*worker, team.gather(worker->address())[1 - team.rank()])
            .require_native();
      }
      team.barrier();
      in_threads([&](size_t thread) {
        for (uint64_t i = 0; i < 8; ++i) trade_messages(endpoints[thread], round + i, thread);
        workers[thread]->finish(endpoints[thread].flush());
      });
      team.barrier(progress_all);
      endpoints.clear();
      team.barrier(progress_all);
    }
  });
}

void self(const Goal& goal) {
  Team::run(1, [&](Team& team) {
    Node node(team, {.transports = "rebound"});
    const Memory memory(node.context, kLongestPattern);
    const Endpoint endpoint(node.worker, node.addresses[0]);
    endpoint.require_native();
    const Remote remote(endpoint, memory.pack());
    for (uint64_t round = 0; !team.weathered(goal.recoveries); ++round) {
      trade_messages(endpoint, round);
      const std::string_view bytes = pattern(round, varied_size(round));
      node.worker.finish(remote.put(64, bytes));
      node.worker.finish(remote.atomic(UCP_ATOMIC_OP_ADD, 0, uint64_t{1}));
      node.worker.finish(endpoint.flush());
      require(memory.view(64, bytes.size()) == bytes, "a flushed put is not in memory");
      require_equal(memory.word<uint64_t>(0), round + 1, "the counter");
    }
  });
}

// Only a device that carries data has operations to replay.
void rails(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team);
    const Endpoint endpoint(node.worker, node.addresses[1 - team.rank()]);
    trade_until_weathered(node, endpoint, goal);
    endpoint.require_native();
    require(std::set{endpoint.lane("rma_bw#0"), endpoint.lane("rma_bw#1")} ==
                std::set<std::string>{"rebound/hns_0:1", "rebound/hns_1:1"},
            "the rails are not the two devices");
  });
}

// Rank 0 reaches rank 1 through shared memory. Rank 2 has none, as if on another host.
void shared_memory(const Goal& goal) {
  Team::run(3, [&](Team& team) {
    const int rank = team.rank();
    Node node(team, {.transports = rank == 2 ? "rebound" : nullptr});
    std::map<int, Endpoint> peers;
    for (const int peer : rank == 0 ? std::vector{1, 2} : std::vector{0}) {
      peers.try_emplace(peer, node.worker, node.addresses[peer]);
    }
    for (uint64_t round = 0; !node.all(rank == 1 || team.weathered(goal.recoveries)); ++round) {
      for (const auto& [peer, endpoint] : peers) trade_messages(endpoint, round, rank + peer);
    }
    for (const auto& [peer, endpoint] : peers) {
      if (rank + peer == 2) {
        endpoint.require_native();
      } else {
        require(endpoint.lane("am").ends_with("/memory"), "neighbours do not use shared memory");
      }
    }
  });
}

}  // namespace

Scenarios worker_scenarios() {
  return {{"wakeup", wakeup},
          {"stream", stream},
          {"threads", threads},
          {"contexts", contexts},
          {"self", self},
          {"rails", rails},
          {"shared_memory", shared_memory}};
}

}  // namespace ucp_test
