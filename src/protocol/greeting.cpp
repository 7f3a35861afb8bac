#include "protocol/greeting.hpp"

#include <algorithm>

namespace rebound::protocol {
namespace {

// Link numbers leave room to rise, and an epoch of zero would match every key without a hint.
bool possible(const Greeting& greeting) {
  const Offer& offer = greeting.offer;
  if (offer.link == 0 || offer.link >= UINT64_MAX / 2) return false;
  if (greeting.type != Greeting::Type::kOffer) {
    return (greeting.preamble.features & Greeting::kParks) != 0;
  }
  return offer.end.epoch != 0 && offer.end.port.mtu >= 1 && offer.end.port.mtu <= 5;
}

bool possible(const Standing& standing) {
  return standing.count <= kMaxRails && !standing.unfenced.contains(0) &&
         std::ranges::all_of(standing.rails, [](const auto& rail) {
           return rail.prefix <= 128 && rail.health <= Health::kPaused;
         });
}

}  // namespace

std::variant<Greeting, Unreadable> read_greeting(Bytes bytes) {
  const auto magic = parse<uint32_t>(bytes);
  if (magic && *magic != Greeting::kMagic) return Unreadable::kGarbage;
  const auto preamble = parse<Greeting::Preamble>(bytes);
  if (!preamble) return Unreadable::kIncomplete;
  if (preamble->length > Greeting::kMaxLength) return Unreadable::kGarbage;
  if (bytes.size() < preamble->length) return Unreadable::kIncomplete;
  if ((preamble->required & ~Greeting::kFeatures) != 0 ||
      (Greeting::kRequired & ~preamble->features) != 0) {
    return Unreadable::kIncompatible;
  }
  const bool moves = (preamble->features & Greeting::kMoves) != 0;
  const size_t length = moves ? sizeof(Greeting) : Greeting::kMinLength;
  if (preamble->length < length) return Unreadable::kGarbage;
  Greeting greeting{};
  std::copy_n(bytes.data(), length, reinterpret_cast<std::byte*>(&greeting));
  if (greeting.type > Greeting::Type::kShutOut || !possible(greeting.standing)) {
    return Unreadable::kGarbage;
  }
  if (greeting.names_link() && !possible(greeting)) return Unreadable::kGarbage;
  return greeting;
}

}  // namespace rebound::protocol
