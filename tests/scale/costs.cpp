#include "costs.hpp"

#include <thread>

#include "spy.hpp"

namespace scale_test {

PeerCosts measure_peer_costs(const Group& near, const Group& far) {
  const Shared<Square> square;
  const auto peers = serve_elsewhere(*square, far);
  Host host(*square, near);
  // An interface's queues and buffers come with its first peers.
  const size_t first = std::min<size_t>(2, far.count - 1);
  const Talks early = host.call({far.first, first});
  for (int round = 0; round < 200; ++round) run_round(host.nodes(), early);
  expect(spy().qps > 0 && spy().calls > 0, "the spy has seen no QP or no call");

  const auto hardware = [&] {
    std::this_thread::sleep_for(200ms);
    for (const Node* node : host.nodes()) node->progress();
    return std::pair(spy().qps.load(), spy().calls.load());
  };
  const auto before = hardware();
  const int64_t bare = footprint();
  const Talks talks = host.call({far.first + first, far.count - first});
  expect(hardware() == before, "an endpoint that was never used has made a QP or a call");
  const int64_t unused = footprint();
  // Only now is nothing else being allocated while the QP is weighed.
  spy().weighs_qp = true;
  run_round(host.nodes(), talks, 1);

  const auto each = [&](int64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(talks.size());
  };
  return {each(unused - bare) - sizeof(Talk),
          each(footprint() - bare) - sizeof(Talk) - spy().qp_bytes, spy().qp_bytes};
}

}  // namespace scale_test
