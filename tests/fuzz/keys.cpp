// Packs, damages and unpacks keys, and uses them at both ends: to find a region, and to post a get.
#include <list>
#include <map>

#include "wired.hpp"

namespace rebound::fuzz {
namespace {

using protocol::Header;
using protocol::Key;
using protocol::Kind;
using transport::Region;

class Keyring {
 public:
  explicit Keyring(Input& input) : input_(input) { wired_.connect(far_epoch_, {}); }

  void run() {
    while (!input_.empty()) {
      const size_t choice = input_.below(8);
      if (choice < 2) {
        add_region();
      } else if (choice == 2) {
        remove_region();
      } else if (choice == 3) {
        far_epoch_ += input_.below(2);
        wired_.connect(far_epoch_, {});
        grants_.clear();
      } else if (const std::optional<Key> key = unpack()) {
        look_up(*key);
        if (choice < 6) ask_for(*key);
        if (choice == 6) get_with(*key);
      }
    }
    wired_.end();
  }

 private:
  struct Registered {
    Region* region;
    uint64_t address;
    uint64_t length;
    Region::Rights rights;
  };

  // Nothing is stored through them, so they can lie anywhere, also at the end of memory.
  void add_region() {
    const uint64_t address = input_.around<uint64_t>(input_.one_in(2) ? -4096 : 4096);
    const uint64_t length = std::min(input_.around<uint64_t>(4095), UINT64_MAX - address);
    const Region::Rights rights{!input_.one_in(4), !input_.one_in(4)};
    Region& region = regions_.add(pin_, reinterpret_cast<void*>(address), length, rights);
    if (input_.one_in(2)) pin_.ensure();
    const Key key = region.key(input_.one_in(2));
    require(std::ranges::find(keys_, key.region, &Key::region) == keys_.end(),
            "a region's id is never used again");
    const std::optional<Key> again = protocol::read_key(&key);
    require(again && std::ranges::equal(bytes_of(*again), bytes_of(key)), "a key survives packing");
    keys_.push_back(key);
    live_[key.region] = {&region, address, length, rights};
  }

  void remove_region() {
    if (live_.empty()) return;
    const auto victim = std::next(live_.begin(), static_cast<long>(input_.below(live_.size())));
    regions_.remove(*victim->second.region);
    live_.erase(victim);
  }

  std::optional<Key> unpack() {
    Key sent =
        keys_.empty() || input_.one_in(8) ? input_.any<Key>() : keys_[input_.below(keys_.size())];
    if (input_.one_in(2)) sent.epoch = far_epoch_ - input_.below(2);
    // It need not be aligned.
    Octets packed(1);
    append(packed, bytes_of(sent));
    if (input_.one_in(4)) packed[1 + input_.below(sizeof sent)] ^= input_.any<std::byte>();
    const std::optional<Key> key = protocol::read_key(&packed[1]);
    require(key.has_value() == (protocol::load<uint64_t>(&packed[1]) != 0),
            "just the keys that name no region are rejected");
    if (!key) reached("a rejected key");
    return key;
  }

  void look_up(const Key& key) {
    const Region* found = transport::Regions::Access(regions_).find(key.region);
    const auto live = live_.find(key.region);
    if (live == live_.end()) return require(!found, "a freed or forged key finds nothing");
    const Registered& known = live->second;
    require(found == known.region, "a key finds its own region");
    const uint64_t address = input_.around(known.address);
    const uint64_t length = input_.around(known.length);
    const bool atomic = input_.one_in(2);
    const bool inside = address >= known.address &&
                        __uint128_t{address} + length <= __uint128_t{known.address} + known.length;
    require(found->allows(address, length, atomic) ==
                (inside && (atomic ? known.rights.atomic : known.rights.put)),
            "a region allows just its own bytes and rights");
    if (!inside) reached("bytes outside a region");
  }

  // Returns what the channel posts in answer.
  template <class Body>
  std::deque<Request> tell(Kind kind, const Body& body) {
    Octets frame;
    append(frame, bytes_of(Header{.kind = kind}));
    append(frame, bytes_of(body));
    wired_.receive(frame);
    return posted();
  }

  std::deque<Request> posted() {
    wired_.settle();
    std::deque<Request> requests = std::exchange(world().posted, {});
    for (const Request& request : requests) {
      if (request.signalled) wired_.channel->on_sent(request.ticket);
    }
    std::erase_if(requests, [](const Request& request) { return is(request, Kind::kAck); });
    return requests;
  }

  static bool is(const Request& request, Kind kind) {
    return request.opcode == IBV_WR_SEND &&
           protocol::load<Header>(request.frame.data()).kind == kind;
  }

  void ask_for(const Key& key) {
    const std::deque<Request> answer = tell(Kind::kKeyRequest, protocol::KeyRequest{key.region});
    require(answer.size() == 1 && is(answer[0], Kind::kKeyReply), "a request gets one reply");
    const auto reply = protocol::load<protocol::KeyReply>(&answer[0].frame[sizeof(Header)]);
    const bool live = live_.contains(key.region);
    require(reply.region == key.region && (reply.granted != 0) == live &&
                reply.rkey == (live ? pin_.hint().rkey : 0),
            "a hardware key is given out for live regions only");
    if (live) reached("a granted key");
  }

  void get_with(const Key& key) {
    transport::Sender& sender = senders_.emplace_back();
    wired_.channel->attach(sender);
    transport::Transfer get;
    get.key = key;
    require(wired_.channel->get(sender, get, 0, 8), "an idle channel takes a get");
    std::deque<Request> requests = posted();
    transport::Fault refusal = transport::Fault::kRefused;
    if (requests.size() == 1 && is(requests[0], Kind::kKeyRequest)) {
      require(key.epoch != far_epoch_, "a hint of the peer's epoch is used");
      require(tell(Kind::kKeyReply, protocol::KeyReply{~key.region, 1, 1}).empty(),
              "a reply about another region is ignored");
      const protocol::KeyReply reply{key.region, input_.any<uint32_t>(), !input_.one_in(4)};
      requests = tell(Kind::kKeyReply, reply);
      grants_.erase(key.region);
      if (reply.granted != 0) grants_[key.region] = reply.rkey;
      if (reply.rkey == protocol::KeyReply::kOverLimit) refusal = transport::Fault::kBroken;
    }
    require(wired_.interface.take_finished() == &get, "the get finishes");
    wired_.interface.buffers().give(*get.bounce);
    wired_.interface.remove_sender(sender);

    if (key.epoch != far_epoch_ && !grants_.contains(key.region)) {
      reached("a refused key");
      return require(requests.empty() && get.fault == refusal,
                     "without a hardware key from this link, nothing is posted");
    }
    require(requests.size() == 1 && get.fault == transport::Fault::kNone &&
                requests[0].rkey == (key.epoch == far_epoch_ ? key.rkey : grants_[key.region]),
            "the hardware key is a hint of the peer's epoch, or was granted on this link");
    if (key.epoch != far_epoch_) reached("a stale hint");
  }

  Input& input_;
  std::list<transport::Sender> senders_;
  Wired wired_;
  transport::Regions& regions_ = wired_.device.regions();
  transport::Pin pin_{wired_.device.pins(), this, 1, true};
  uint32_t far_epoch_ = 5;
  std::vector<Key> keys_;  // Of freed regions too.
  std::map<uint64_t, Registered> live_;
  std::map<uint64_t, uint32_t> grants_;
};

}  // namespace

void test(Input& input) {
  Keyring(input).run();
}

}  // namespace rebound::fuzz
