// The cases in which one process has many peers. Each of those pins some MiB, so a device that
// really pins gets a tenth as many.
#include <thread>

#include "cases.hpp"
#include "costs.hpp"
#include "emulator/probe.hpp"

namespace scale_bench {
namespace {

size_t most_peers() {
  return hns_emu::present() ? 1000 : 100;
}

std::string own_port() {
  const char* port = getenv("UCX_NET_DEVICES");
  return port != nullptr ? port : "hns_0:1";
}

Group near_group(size_t count) {
  return {0, count, {own_port()}};
}

// On the emulator, the peers are spared the reset.
Group far_group(const Group& near, size_t count) {
  return {near.count, count, {hns_emu::present() ? "hns_1:1" : own_port()}};
}

template <class Work>
double milliseconds_for(Work work) {
  const auto start = Clock::now();
  work();
  return 1e3 * seconds(Clock::now() - start);
}

// In nanoseconds, once the traffic has died down.
double progress_time(const Node& node) {
  constexpr int kCalls = 20'000;
  std::this_thread::sleep_for(100ms);
  std::vector<double> times(15);
  for (double& time : times) {
    time = milliseconds_for([&] {
             for (int call = 0; call < kCalls; ++call) node.progress();
           }) *
           1e6 / kCalls;
  }
  return median(times);
}

struct Figures {
  double connect_ms;
  double connected_mib;
  double recover_ms;
  double recovered_mib;
  double progress_ns;
};

// One interface starts a round with all its peers at once, and again as its device resets.
Figures measure_star(Square& square, size_t peers) {
  return in_child([&] {
    const Group near = near_group(1);
    square.slots_taken = 0;
    Host host(square, near);
    const auto mib_grown = [before = footprint()] {
      return static_cast<double>(footprint() - before) / (1 << 20);
    };
    const Talks talks = host.call(far_group(near, peers));
    Figures figures{};
    figures.connect_ms = milliseconds_for([&] { run_round(host.nodes(), talks); });
    figures.connected_mib = mib_grown();
    figures.progress_ns = progress_time(*host.nodes()[0]);
    if (!hns_emu::present()) return figures;

    begin_reset(near);
    for (Talk* talk : talks) expect(!talk->step(), "a round has got past the reset");
    std::this_thread::sleep_for(50ms);
    figures.recover_ms = milliseconds_for([&] {
      hns_emu::hurry();
      run_round(host.nodes(), talks);
    });
    figures.recovered_mib = mib_grown();
    hns_emu::await_calm();
    return figures;
  });
}

struct StockCosts {
  double peer_bytes;
  double progress_ns;
};

// rc_verbs has a QP for each endpoint, so one far interface can stand for all the peers.
StockCosts measure_stock(size_t peers) {
  return in_child([=] {
    const Node near({.stock = true});
    const Node far({.stock = true});
    std::vector<std::pair<Endpoint, Endpoint>> pairs(peers + 1);
    int64_t before = 0;
    for (auto& pair : pairs) {
      pair = near.join(far);
      if (before == 0) before = footprint();
    }
    return StockCosts{static_cast<double>(footprint() - before) / static_cast<double>(2 * peers),
                      progress_time(near)};
  });
}

void compare_stars(Square& square, size_t peers) {
  const Figures one = measure_star(square, 1);
  const Figures tenth = measure_star(square, peers / 10);
  const Figures all = measure_star(square, peers);
  const auto print_growth = [&](const std::string& what, const char* unit,
                                double Figures::*figure) {
    print({what + " " + std::to_string(peers) + " channels", unit, all.*figure, tenth.*figure,
           std::to_string(peers / 10) + " channels", 15});
  };
  print_growth("time to connect", "ms", &Figures::connect_ms);
  print_growth("memory to connect", "MiB", &Figures::connected_mib);
  if (hns_emu::present()) {
    print_growth("time to recover", "ms", &Figures::recover_ms);
    print_growth("memory to recover", "MiB", &Figures::recovered_mib);
  }
  const std::string title = "progress call with " + std::to_string(peers) + " idle peers";
  print({title, "ns", all.progress_ns, one.progress_ns, "1 peer", 1.1});
  print({title + ", beside rc_verbs", "ns", all.progress_ns, measure_stock(peers).progress_ns});
}

}  // namespace

void growth(int rounds) {
  const Shared<Square> square;
  const auto processes = serve_elsewhere(*square, far_group(near_group(1), most_peers()));
  // The peers make their queues and buffers for their first channel, so that is not measured.
  measure_star(*square, most_peers());
  for (int round = 0; round < rounds; ++round) compare_stars(*square, most_peers());
}

void idle_peers() {
  constexpr size_t kInterfaces = 10;
  constexpr double kKib = 1024;
  const PeerCosts costs = in_child([] {
    const Group near = near_group(kInterfaces);
    return measure_peer_costs(near, far_group(near, most_peers() / kInterfaces));
  });
  print({.title = "memory for an idle peer, beside its QP",
         .unit = "KiB",
         .value = costs.idle_peer / kKib,
         .at_most = 16});
  // Soft RoCE keeps a QP's rings in the kernel, where they cannot be weighed.
  if (hns_emu::present()) {
    print({"memory for an idle peer, with its QP", "KiB", (costs.idle_peer + costs.qp) / kKib,
           measure_stock(most_peers()).peer_bytes / kKib});
  }
  print({"memory for an endpoint and a key that are never used", "KiB",
         costs.unused_endpoint / kKib});
}

}  // namespace scale_bench
