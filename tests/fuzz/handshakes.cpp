// Reads arbitrary bytes as greetings, and gives series of those that pass to a Handshake alone, and
// to a whole interface as calls and as replies.
#include <map>

#include "callee.hpp"

namespace rebound::fuzz {
namespace {

using protocol::Handshake;
using protocol::Unreadable;
using Phase = Handshake::Phase;

constexpr size_t kCallers = 3;

// A connection delivers the bytes in two parts. Empty unless they make a greeting.
std::optional<Greeting> read(const Octets& bytes, Input& input) {
  const auto whole = protocol::read_greeting(bytes);
  const Octets start(bytes.begin(),
                     bytes.begin() + static_cast<long>(input.below(bytes.size() + 1)));
  const auto early = protocol::read_greeting(start);
  const auto* early_verdict = std::get_if<Unreadable>(&early);
  const auto* verdict = std::get_if<Unreadable>(&whole);
  if (!early_verdict || *early_verdict != Unreadable::kIncomplete) {
    require(early.index() == whole.index() && (!verdict || *verdict == *early_verdict),
            "more bytes never change a verdict");
  }
  if (verdict) {
    require(*verdict != Unreadable::kIncomplete || bytes.size() < Greeting::kMaxLength,
            "no more than the limit is ever waited for");
    if (*verdict == Unreadable::kIncompatible) reached("an incompatible greeting");
    return std::nullopt;
  }
  const Greeting& greeting = std::get<Greeting>(whole);
  const Greeting::Preamble& preamble = greeting.preamble;
  const bool moves = (preamble.features & Greeting::kMoves) != 0;
  const size_t known = moves ? sizeof greeting : Greeting::kMinLength;
  require(preamble.magic == Greeting::kMagic && preamble.length >= known &&
              preamble.length <= std::min(bytes.size(), Greeting::kMaxLength) &&
              (preamble.required & ~Greeting::kFeatures) == 0 &&
              greeting.type <= Greeting::Type::kShutOut,
          "a greeting is whole, within the limit, and understood");
  require(std::ranges::equal(greeting.bytes().first(known), Bytes(bytes).first(known)),
          "a greeting is what was sent");
  require(greeting.standing.count <= (moves ? protocol::kMaxRails : 0),
          "a standing comes only with its feature, and has room for its rails");
  if (preamble.length == Greeting::kMinLength) reached("an earlier release's greeting");
  if (preamble.length > sizeof greeting) reached("a later release's greeting");
  return greeting;
}

protocol::Standing draw_standing(const Greeting& last, Input& input) {
  const uint64_t link = last.offer.link;
  protocol::Standing standing{
      .version = input.around(last.standing.heard + input.one_in(2)),
      .heard = input.around(last.standing.version),
      .pardon = input.around(last.standing.pardon),
      .count = input.around<uint64_t>(1 + input.below(protocol::kMaxRails))};
  if (input.one_in(4))
    standing.unfenced = {input.around(std::max<uint64_t>(link, 1)), input.around(link + 1)};
  if (input.one_in(4)) {
    standing.failed.at(input.below(protocol::kMaxRails)).at(input.below(2)) = input.around(link);
  }
  for (size_t i = 0; i < std::min(standing.count, protocol::kMaxRails); ++i) {
    protocol::RailState& rail =
        standing.rails.at(i) = {kFarPort, kFarHost, input.around<uint8_t>(120)};
    rail.port.gid[14] = rail.host[14] = static_cast<uint8_t>(i);
    if (input.one_in(4)) rail.health = static_cast<protocol::Health>(input.below(5));
  }
  return standing;
}

// What a peer might say after hearing `last`.
std::optional<Greeting> compose(const Greeting& last, uint64_t token, Input& input) {
  Octets bytes;
  if (input.one_in(16)) {
    append(bytes, input.bytes(input.below(2 * Greeting::kMaxLength)));
    return read(bytes, input);
  }
  Greeting greeting{
      .type =
          input.one_in(4) ? static_cast<Greeting::Type>(input.below(11)) : Greeting::Type::kOffer,
      .reason = static_cast<Greeting::Reason>(input.one_in(2) + input.one_in(8)),
      .to_token = last.from.token,
      .from = kFarInterface,
      .from_generation = input.around(std::max<uint64_t>(last.to_generation, 2)),
      .to_generation = input.one_in(4) ? 0 : input.around(last.from_generation),
      .counts = {input.around<uint64_t>(0), input.around<uint64_t>(0), input.one_in(16)},
      .offer = {input.around(std::max<uint64_t>(last.offer.link, 1) + input.one_in(4)),
                {kFarPort, input.around(1U), input.any<uint8_t>(), input.any<uint8_t>(), 4},
                input.one_in(2)}};
  greeting.from.token = token;
  if (input.one_in(4)) {
    greeting.preamble.features &= ~Greeting::kMoves;
    greeting.preamble.length = Greeting::kMinLength;
  } else {
    greeting.standing = draw_standing(last, input);
    greeting.offer.end.port.gid[14] = static_cast<uint8_t>(input.below(protocol::kMaxRails));
  }
  if (input.one_in(8)) greeting.preamble.length = input.below(Greeting::kMaxLength + 8);
  greeting.preamble.required = input.around(greeting.preamble.required);
  append(bytes, greeting.bytes());
  bytes.resize(std::max<size_t>(Greeting::kMinLength, greeting.preamble.length));
  input.damage(bytes, 2 * Greeting::kMaxLength);
  return read(bytes, input);
}

void test_handshake(Input& input) {
  Handshake handshake;
  Greeting last{};
  std::map<uint64_t, Greeting> first_offers;  // By link number.
  std::set<uint64_t> confirmed;
  uint32_t qp = 0;
  while (!input.empty()) {
    const size_t choice = input.below(8);
    if (choice < 3) {
      const std::optional<Greeting> heard = compose(last, kFarInterface.token, input);
      if (!heard || heard->type != Greeting::Type::kOffer) continue;
      first_offers.emplace(heard->offer.link, *heard);
      if (heard->offer.connected != 0) confirmed.insert(heard->offer.link);
      handshake.hear(heard->offer, heard->counts);
    } else if (choice == 3) {
      handshake.lose_link();
    } else if (handshake.phase() == Phase::kFence) {
      handshake.fenced();
    } else if (handshake.phase() == Phase::kCreate) {
      handshake.created({.qp = ++qp});
    } else if (handshake.phase() == Phase::kConnect) {
      handshake.connected();
    }

    const std::optional<protocol::Offer> offer = handshake.offer();
    require(offer.has_value() == (handshake.phase() >= Phase::kOffer), "only a QP is offered");
    if (!offer) continue;
    require(offer->link >= last.offer.link, "link numbers never fall");
    require(offer->link != last.offer.link || offer->end.qp == last.offer.end.qp,
            "a link number has one QP");
    require(last.offer.connected == 0 || offer->end.qp != last.offer.end.qp ||
                offer->link == last.offer.link,
            "a QP that has been connected keeps its number");
    last.offer = *offer;
    if (handshake.phase() < Phase::kConnect) continue;
    const auto first = first_offers.find(offer->link);
    require(
        first != first_offers.end() && first == std::prev(first_offers.end()) &&
            std::ranges::equal(bytes_of(handshake.far().end), bytes_of(first->second.offer.end)) &&
            handshake.far().counts.received == first->second.counts.received,
        "a link goes to the first offer of the highest number");
    if (handshake.phase() == Phase::kUp) {
      require(confirmed.contains(offer->link), "a link is up only once the far QP is connected");
      reached("a link that is up");
    }
  }
}

void test_interface(Input& input) {
  using State = recovery::Call::State;
  const size_t rails = 1 + input.below(2);
  Callee callee(rails);
  std::array<Greeting, kCallers> last{};
  std::set<uint64_t> tokens{kFarInterface.token};
  std::set<std::pair<uint32_t, uint32_t>> offered;
  const auto note = [&](const Greeting& heard) {
    tokens.insert(heard.from.token);
    for (const protocol::RailState& rail : heard.standing.rails)
      callee.told_of_pause |= rail.health == protocol::Health::kPaused;
    if (heard.type == Greeting::Type::kOffer)
      offered.emplace(heard.offer.end.qp, heard.offer.end.psn);
  };
  while (!input.empty()) {
    const size_t choice = input.below(8);
    if (choice < 4) {
      const size_t caller = input.below(kCallers);
      const auto heard = compose(last.at(caller), kFarInterface.token + caller, input);
      if (!heard) continue;
      note(*heard);
      const Greeting reply = last.at(caller) = callee.board.answer(*heard);
      // A liar can push the link number to the end of its range, which ends only its own channel.
      const bool readable =
          std::holds_alternative<Greeting>(protocol::read_greeting(reply.bytes()));
      require((readable || reply.offer.link >= UINT64_MAX / 2) &&
                  reply.to_token == heard->from.token && reply.counts.received == 0,
              "a reply is well formed, and claims nothing that has not arrived");
      require(reply.standing.count == (reply.from_generation == 0 ? 0 : rails),
              "a channel's standing names its own rails");
      if (reply.standing.failed[0][0] > reply.standing.pardon)
        reached("a home pair that has failed");
      if (reply.type == Greeting::Type::kFailed) reached("a refused channel");
    } else if (choice == 4) {
      callee.send_to(kFarInterface);
    } else if (choice == 5 && !callee.board.calls.empty()) {
      Switchboard::Dialed& call = *callee.board.calls[input.below(callee.board.calls.size())];
      call.state = static_cast<State>(input.below(6));
      if (const auto heard = compose(call.greeting, call.greeting.to_token, input);
          heard && heard->from.token == call.greeting.to_token) {
        note(call.reply = *heard);
      } else if (call.state == State::kAnswered) {
        call.state = State::kRefused;
      }
    }
    callee.pass(1ms * (choice == 7 ? 100 * input.below(32) : 1));

    for (const ibv_qp_attr& link : std::exchange(callee.world.connections, {})) {
      require(offered.contains({link.dest_qp_num, link.rq_psn}), "links go only to offered QPs");
      require(link.path_mtu >= IBV_MTU_256 && link.path_mtu <= callee.port().address.mtu,
              "a link's MTU is one that the port has");
    }
    require(static_cast<size_t>(callee.world.qps) <= tokens.size() &&
                callee.board.calls.size() <= tokens.size(),
            "a peer costs at most one QP and one call");
    for (const Switchboard::Dialed* call : callee.board.calls) {
      if (call->host[14] != 0) reached("a call to another of the peer's rails");
    }
    if (!callee.world.posted.empty()) reached("a first frame");
  }
}

}  // namespace

void test(Input& input) {
  input.one_in(2) ? test_handshake(input) : test_interface(input);
}

}  // namespace rebound::fuzz
