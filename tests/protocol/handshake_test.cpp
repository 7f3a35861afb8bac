#include "protocol/handshake.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

namespace rebound::protocol {
namespace {

using Phase = Handshake::Phase;

Offer offer(uint64_t link, uint32_t qp, bool connected = false) {
  return {link, {.qp = qp}, connected};
}

Handshake connected_at_one() {
  Handshake side;
  side.created({.qp = 1});
  side.hear(offer(1, 10), {});
  side.connected();
  return side;
}

TEST(Handshake, SendsNothingUntilTheFarQpIsKnownToBeConnected) {
  Handshake by_frame = connected_at_one();
  EXPECT_EQ(by_frame.phase(), Phase::kConfirm);
  by_frame.confirm();
  EXPECT_EQ(by_frame.phase(), Phase::kUp);
  Handshake by_word = connected_at_one();
  by_word.hear(offer(1, 10, true), {});
  EXPECT_EQ(by_word.phase(), Phase::kUp);
}

TEST(Handshake, OffersNothingBeforeTheFence) {
  Handshake side = connected_at_one();
  side.hear(offer(5, 11), {});
  EXPECT_EQ(side.phase(), Phase::kFence);
  EXPECT_FALSE(side.offer());
  side.fenced();
  side.created({.qp = 2});
  EXPECT_EQ(side.phase(), Phase::kConnect);
  EXPECT_EQ(side.far().end.qp, 11U);
  EXPECT_EQ(side.offer().value_or(Offer{}).link, 5U);
}

TEST(Handshake, IgnoresAReplyToAnEarlierAttempt) {
  Handshake side = connected_at_one();
  side.lose_link();
  side.fenced();
  side.created({.qp = 2});
  side.hear(offer(1, 10, true), {});
  EXPECT_EQ(side.phase(), Phase::kOffer);
  EXPECT_EQ(side.offer().value_or(Offer{}).link, 2U);
}

TEST(Handshake, ReplaysFromTheFirstCountsOfALink) {
  Handshake side;
  side.hear(offer(1, 10), {.received = 3});
  side.hear(offer(1, 10), {.received = 9});
  EXPECT_EQ(side.far().counts.received, 3U);
}

// Two sides whose offers are lost, repeated and reordered, and whose links break at any moment.
class Storm {
 public:
  explicit Storm(uint32_t seed) : random_(seed) {}

  void step(bool faults) {
    const size_t me = random_() % 2;
    Side& side = sides_[me];
    if (faults && random_() % 12 == 0) return side.handshake.lose_link();
    if (random_() % 2 == 0 && !side.inbox.empty()) {
      const auto at = side.inbox.begin() + static_cast<ptrdiff_t>(random_() % side.inbox.size());
      side.handshake.hear(*at, {});
      if (!faults || random_() % 4 != 0) side.inbox.erase(at);
      return speak(me, faults);
    }
    work(me, faults);
  }

  bool up() const {
    return sides_[0].handshake.phase() == Phase::kUp && sides_[1].handshake.phase() == Phase::kUp &&
           sides_[0].far_qp == sides_[1].qp && sides_[1].far_qp == sides_[0].qp;
  }

  // A side that may send has a QP whose partner is, or once was, connected back to it.
  bool safe() const {
    return std::ranges::all_of(sides_, [this](const Side& side) {
      return side.handshake.phase() != Phase::kUp || connected_to_[side.far_qp] == side.qp;
    });
  }

 private:
  struct Side {
    Handshake handshake;
    std::vector<Offer> inbox;
    uint32_t qp = 0;
    uint32_t far_qp = 0;
  };

  void speak(size_t me, bool faults) {
    const std::optional<Offer> mine = sides_[me].handshake.offer();
    std::vector<Offer>& inbox = sides_[1 - me].inbox;
    if (mine && inbox.size() < 8 && (!faults || random_() % 3 != 0)) inbox.push_back(*mine);
  }

  void work(size_t me, bool faults) {
    Side& side = sides_[me];
    switch (side.handshake.phase()) {
      case Phase::kFence:
        return side.handshake.fenced();
      case Phase::kCreate:
        side.qp = static_cast<uint32_t>(connected_to_.size());
        connected_to_.push_back(0);
        return side.handshake.created({.qp = side.qp});
      case Phase::kConnect:
        connected_to_[side.qp] = side.far_qp = side.handshake.far().end.qp;
        return side.handshake.connected();
      case Phase::kOffer:
      case Phase::kConfirm:
        return speak(me, faults);
      case Phase::kUp:
        return;
    }
  }

  std::mt19937 random_;
  std::array<Side, 2> sides_;
  std::vector<uint32_t> connected_to_{0};
};

TEST(Handshake, IsSafeInAStormAndConnectsAfterIt) {
  for (uint32_t seed = 0; seed < 3000; ++seed) {
    Storm storm(seed);
    for (int step = 0; step < 600; ++step) {
      storm.step(step < 200);
      ASSERT_TRUE(storm.safe()) << "seed " << seed << ", step " << step;
    }
    ASSERT_TRUE(storm.up()) << "seed " << seed;
  }
}

}  // namespace
}  // namespace rebound::protocol
