#include "party.hpp"

#include <sched.h>

#include <cstring>

namespace scale_bench {

void bind_to_core(bool second) {
  cpu_set_t cores;
  expect(sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) > 1,
         "this needs two cores");
  int core = 0;
  while (!CPU_ISSET(core, &cores) || std::exchange(second, false)) ++core;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  expect(sched_setaffinity(0, sizeof cores, &cores) == 0, "cannot bind to a core");
}

Party::Party(Meeting& shared, bool is_far, bool stock, size_t peers) : meeting(shared) {
  bind_to_core(is_far);
  for (size_t peer = 0; peer < peers; ++peer) {
    if (peer == 0 || is_far) {
      nodes.emplace_back(Node::Options{.stock = stock}).on_message =
          [this, peer](uint8_t* data, size_t, unsigned) {
            if (std::memcmp(data, &expected_[peer], sizeof(uint64_t)) != 0) std::abort();
            ++expected_[peer];
            ++received;
            return UCS_OK;
          };
    }
    Meeting::Card& own = meeting.cards[is_far][peer];
    own.address = nodes.back().address();
    if (!stock) continue;
    const uct_ep_params_t params{.field_mask = UCT_EP_PARAM_FIELD_IFACE,
                                 .iface = nodes.back().iface()};
    uct_ep_h ep = nullptr;
    check(uct_ep_create(&params, &ep));
    endpoints.emplace_back(ep, uct_ep_destroy);
    check(uct_ep_get_address(ep, reinterpret_cast<uct_ep_addr_t*>(&own.endpoint)));
  }
  keep_step(is_far);
  for (size_t peer = 0; peer < peers; ++peer) {
    const Meeting::Card& other = meeting.cards[!is_far][peer];
    if (stock) {
      check(uct_ep_connect_to_ep(endpoints[peer].get(),
                                 reinterpret_cast<const uct_device_addr_t*>(&other.address.device),
                                 reinterpret_cast<const uct_ep_addr_t*>(&other.endpoint)));
    } else {
      endpoints.push_back(nodes[is_far ? peer : 0].connect(other.address));
    }
  }
  uct_iface_attr_t attributes;
  check(uct_iface_query(nodes[0].iface(), &attributes));
  max_short_ = attributes.cap.am.max_short;
  keep_step(is_far);
}

void Party::keep_step(bool is_far) const {
  const int step = ++meeting.steps[is_far];
  await([&] { return meeting.steps[!is_far] >= step; });
}

void Party::send(size_t peer, size_t size) {
  struct Message {
    std::array<uint64_t, 8> words;
    size_t size;
  } message{{sent[peer]++}, size};
  const auto pack = [](void* to, void* from) {
    const auto& packed = *static_cast<Message*>(from);
    std::memcpy(to, packed.words.data(), packed.size);
    return packed.size;
  };
  uct_ep_h ep = endpoints[peer].get();
  submit([&]() -> ssize_t {
    if (size > max_short_) return uct_ep_am_bcopy(ep, 0, pack, &message, 0);
    return uct_ep_am_short(ep, 0, message.words[0], &message.words[1], size - sizeof(uint64_t));
  });
}

Child start_far(Meeting& meeting, bool stock, size_t peers,
                const std::function<void(Party&)>& far) {
  return Child([&] {
    Party party(meeting, true, stock, peers);
    const Memory memory(party.nodes[0], &meeting.word, sizeof meeting.word);
    meeting.key = memory.packed_key();
    meeting.far_process = getpid();
    party.spin_until([&] { return party.received == peers; });
    meeting.received = peers;
    far(party);
  });
}

Party& become_near(Meeting& meeting, bool stock, size_t peers) {
  static Party party(meeting, false, stock, peers);
  for (size_t peer = 0; peer < peers; ++peer) party.send(peer, 8);
  party.spin_until([&] { return meeting.received == peers; });
  return party;
}

}  // namespace scale_bench
