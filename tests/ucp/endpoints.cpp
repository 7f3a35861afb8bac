// How endpoints begin, fail and end.
#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "../sanitize/heap.hpp"
#include "scenarios.hpp"

namespace ucp_test {
namespace {

constexpr ucp_tag_t kLoneTag = 99;

// Ranks 0 and 1 trade messages throughout. Rank 2 dies with rank 0's endpoint to it idle, so that
// only keepalive can tell. Rank 3 dies owing it the answer to a rendezvous.
void killed_peers(const Goal& goal) {
  Team::run(4, [&](Team& team) {
    Node node(team);
    const int rank = team.rank();
    std::deque<Endpoint> peers;
    for (int peer = rank == 0 ? 1 : 0; peer < (rank == 0 ? 4 : 1); ++peer) {
      trade_messages(peers.emplace_back(node.worker, node.addresses[peer], Errors::kHandled), 0,
                     rank + peer);
      peers.back().require_native();
    }
    uint64_t round = 0;
    const auto trade_until = [&](const std::function<bool()>& done) {
      while (!node.all(done())) {
        if (rank < 2) trade_messages(peers[0], round++);
      }
    };
    trade_until([&] { return team.weathered(goal.recoveries); });
    for (const Endpoint& peer : peers) require_equal(peer.failures(), 0, "failures of a live peer");

    Requests owed;
    if (rank == 0) owed.push_back(peers[2].send(pattern(0, kLongestPattern), kLoneTag));
    node.barrier();
    if (rank >= 2) team.die();
    trade_until([&] { return rank == 1 || (peers[1].failures() > 0 && peers[2].failures() > 0); });
    for (const Request& request : owed) {
      require(node.worker.outcome(request) != UCS_OK, "a send to a dead peer succeeded");
    }
    team.restart_count();
    trade_until([&] { return team.weathered(2); });
    for (size_t i = 0; i < peers.size(); ++i) {
      require_equal(peers[i].failures(), i == 0 ? 0 : 1, "an endpoint's failures");
    }
    node.barrier();
  });
}

// With errors handled, a large message arrives while its sender stays outside UCX. Only a
// zero-copy rendezvous can do that.
void rendezvous(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team);
    const Endpoint endpoint(node.worker, node.addresses[1 - team.rank()], Errors::kHandled);
    trade_messages(endpoint, 0);
    node.worker.finish(endpoint.flush());
    endpoint.require_native();
    std::string buffer(kLongestPattern, 0);
    for (uint64_t round = 0; !node.all(team.weathered(goal.recoveries)); ++round) {
      if (team.rank() == 0) {
        const Request sent = endpoint.send(pattern(round, buffer.size()), kLoneTag);
        team.barrier();
        node.worker.finish(sent);
      } else {
        node.worker.finish(node.worker.receive(buffer, kLoneTag));
        require(buffer == pattern(round, buffer.size()), "a rendezvous brought other bytes");
        team.barrier();
      }
    }
    require_equal(endpoint.failures(), 0, "the endpoint's failures");
  });
}

// The sender gives up a rendezvous and reuses its buffer: before the receive is posted in even
// rounds, and racing with it in odd ones.
void forced_close(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team);
    std::string buffer(kLongestPattern, 0);
    for (uint64_t round = 0; !node.all(round >= goal.operations && team.weathered(goal.recoveries));
         ++round) {
      const bool race = round % 2 != 0;
      const std::string_view message = pattern(round, buffer.size());
      Endpoint endpoint(node.worker, node.addresses[1 - team.rank()], Errors::kHandled);
      node.barrier();
      trade_messages(endpoint, round);
      endpoint.require_native();
      if (team.rank() == 0) {
        message.copy(buffer.data(), buffer.size());
        const Request sent = endpoint.send(buffer, kLoneTag);
        node.barrier();
        const Request closed = endpoint.close(true);
        node.worker.outcome(sent);
        std::ranges::fill(buffer, '?');
        node.worker.finish(closed);
        if (!race) node.barrier();
      } else {
        ucp_tag_recv_info_t info{};
        wait_until([&] { return ucp_tag_probe_nb(node.worker.get(), kLoneTag, ~0UL, 0, &info); },
                   node.worker.progress);
        node.barrier();
        if (!race) node.barrier();
        const ucs_status_t status = node.worker.outcome(node.worker.receive(buffer, kLoneTag));
        require(status != UCS_OK || buffer == message, "a reused buffer was received as a success");
        node.worker.finish(endpoint.close(true));
      }
    }
  });
}

class Listener {
 public:
  explicit Listener(const Worker& worker) : worker_(worker) {
    const sockaddr_in any_port = loopback(0);
    const ucp_listener_params_t params{
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port},
        .conn_handler = {[](ucp_conn_request_h request, void* self) {
                           static_cast<Listener*>(self)->request_ = request;
                         },
                         this}};
    ucp_listener_h listener = nullptr;
    check(ucp_listener_create(worker.get(), &params, &listener), "ucp_listener_create");
    handle_.reset(listener);
  }

  static sockaddr_in loopback(uint16_t port) {
    return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  }

  uint16_t port() const {
    ucp_listener_attr_t attributes{.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    check(ucp_listener_query(handle_.get(), &attributes), "ucp_listener_query");
    return ntohs(reinterpret_cast<const sockaddr_in*>(&attributes.sockaddr)->sin_port);
  }

  ucp_ep_params_t accept() {
    wait_until([this] { return request_ != nullptr; }, worker_.progress);
    return {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
            .conn_request = request_.exchange(nullptr)};
  }

 private:
  const Worker& worker_;
  std::atomic<ucp_conn_request_h> request_ = nullptr;
  Owner<ucp_listener, ucp_listener_destroy> handle_;
};

// Rank 1 connects to rank 0 again and again, so that some connections begin in an outage.
void client_server(const Goal& goal) {
  Team::run(2, [&](Team& team) {
    Node node(team);
    Listener listener(node.worker);
    const Memory memory(node.context, kLongestPattern);
    const std::string key = team.gather(memory.pack())[0];
    const sockaddr_in server =
        Listener::loopback(std::stoi(team.gather(std::to_string(listener.port()))[0]));
    const ucp_ep_params_t connect{
        .field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = {reinterpret_cast<const sockaddr*>(&server), sizeof server}};
    for (uint64_t round = 0; !node.all(team.weathered(goal.recoveries)); ++round) {
      const bool client = team.rank() == 1;
      Endpoint endpoint(node.worker, client ? connect : listener.accept(), Errors::kHandled);
      for (uint64_t i = 0; i < 8; ++i) trade_messages(endpoint, round + i);
      node.worker.finish(endpoint.flush());
      endpoint.require_native();
      node.barrier();
      const std::string_view bytes = pattern(round, varied_size(round));
      if (client) {
        const Remote remote(endpoint, key);
        node.worker.finish(remote.put(0, bytes));
        node.worker.finish(endpoint.flush());
      }
      require_equal(endpoint.failures(), 0, "the failures of a live connection");
      team.barrier();
      if (client) continue;
      require(memory.view(0, bytes.size()) == bytes, "a client's put brought other bytes");
      wait_until([&] { return endpoint.failures() != 0; }, node.worker.progress);
    }
  });
}

struct Usage {
  size_t descriptors;
  size_t heap;
  size_t resident;

  static Usage now() {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    const std::filesystem::directory_iterator files("/proc/self/fd");
    return {static_cast<size_t>(std::distance(begin(files), end(files))), heap_in_use(),
            is_sanitized() ? 0 : pages * getpagesize()};
  }
};

// Opens endpoints, and closes each with operations in flight. Returns how many.
uint64_t open_and_close(const Node& node, const std::string& key, bool force) {
  constexpr size_t kBatch = 50;
  constexpr size_t kLength = 32 * 1024;
  static std::string sink(kLength, 0);
  const uint64_t one = 1;
  std::deque<Endpoint> endpoints;
  std::vector<Remote> remotes;
  Requests operations;
  Requests closes;
  for (size_t i = 0; i < kBatch; ++i) {
    endpoints.emplace_back(node.worker, node.addresses[0],
                           force ? Errors::kHandled : Errors::kFatal);
    operations.push_back(remotes.emplace_back(endpoints.back(), key).get(2 * kLength, sink));
  }
  node.worker.finish(operations);
  endpoints[0].require_native();
  for (const Remote& remote : remotes) {
    // With errors handled, newer UCP has no protocol for atomics on any transport.
    if (!force) operations.push_back(remote.atomic(UCP_ATOMIC_OP_ADD, 0, one));
    operations.push_back(remote.put(kLength, pattern(0, kLength)));
    operations.push_back(remote.get(2 * kLength, sink));
  }
  require(operations.back().status() == UCS_INPROGRESS, "nothing is in flight");
  for (Endpoint& endpoint : endpoints) closes.push_back(endpoint.close(force));
  for (const Request& operation : operations) {
    const ucs_status_t status = node.worker.outcome(operation);
    if (!force || status != UCS_ERR_CANCELED) check(status, "an operation on a closing endpoint");
  }
  node.worker.finish(closes);
  return kBatch;
}

// The first half of the run reaches the high-water marks, which the second may not raise.
template <bool Force>
void churn(const Goal& goal) {
  const Shared<std::atomic<uint64_t>> opened;
  Team::run(2, [&](Team& team) {
    Node node(team);
    const Memory memory(node.context, kLongestPattern);
    const std::string key = team.gather(memory.pack())[0];
    const auto run_half = [&](const std::function<void(const Usage&)>& sample) {
      team.restart_count();
      const uint64_t enough = opened->load() + goal.operations / 2;
      while (!node.all(opened->load() >= enough && team.weathered(goal.recoveries))) {
        if (team.rank() == 1) opened->fetch_add(open_and_close(node, key, Force));
        sample(Usage::now());
      }
    };
    Usage peak{};
    run_half([&](const Usage& usage) {
      peak = {std::max(peak.descriptors, usage.descriptors), std::max(peak.heap, usage.heap),
              std::max(peak.resident, usage.resident)};
    });
    const uint64_t first_half = opened->load();
    Usage last{};
    run_half([&](const Usage& usage) { last = usage; });
    const uint64_t second_half = opened->load() - first_half;
    std::printf(
        "rank %d, over %zu endpoints: descriptors %zu to %zu, heap %zu to %zu, "
        "resident %zu to %zu\n",
        team.rank(), second_half, peak.descriptors, last.descriptors, peak.heap, last.heap,
        peak.resident, last.resident);
    // A handshake under way holds a socket at each end. Pools grow in steps.
    require(last.descriptors <= peak.descriptors + 2, "descriptors leak");
    require(last.heap <= peak.heap + 256 * 1024, "the heap grows");
    require(last.resident <= peak.resident + 8 * 1024 * 1024, "resident memory grows");
    if (!Force && team.rank() == 0) require_equal(memory.word<uint64_t>(0), opened->load(), "adds");
  });
}

}  // namespace

Scenarios endpoint_scenarios() {
  return {{"killed_peers", killed_peers}, {"rendezvous", rendezvous},
          {"forced_close", forced_close}, {"client_server", client_server},
          {"churn", churn<false>},        {"churn_forced", churn<true>}};
}

}  // namespace ucp_test
