// Which rails two sides choose.
#include "protocol/pairing.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace rebound::protocol {
namespace {

// 10.0.SUBNET.HOST/24
RailState rail(uint8_t subnet, uint8_t host) {
  const Ip ip{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, subnet, host};
  return {.port = {.gid = ip, .fabric = Fabric::kRoceV2}, .host = ip, .prefix = 120};
}

struct Side {
  void set(size_t index, Health health) {
    rails[index].health = health;
    pairing.stand(rails, {});
  }

  std::vector<RailState> rails;
  Pairing pairing;
};

struct Sides {
  Sides(std::vector<RailState> near, std::vector<RailState> far)
      : a{std::move(near), Pairing(1 <=> 2)}, b{std::move(far), Pairing(2 <=> 1)} {
    a.set(0, Health::kSteady);
    b.set(0, Health::kSteady);
    talk();
  }

  // A handshake's two calls: a reply can lead to a pardon. Returns the pair as `a` sees it.
  Pair talk() {
    for (int call = 0; call < 2; ++call) {
      b.pairing.hear(a.pairing.own());
      a.pairing.hear(b.pairing.own());
    }
    const Pair pair = a.pairing.best();
    if (a.pairing.usable(pair)) {
      EXPECT_EQ(b.pairing.best(), (Pair{pair.far, pair.near}));
    }
    return pair;
  }

  Side a;
  Side b;
};

Sides flat() {
  return {{rail(0, 1), rail(0, 2)}, {rail(0, 3), rail(0, 4)}};
}

TEST(Pairing, OnOneNetworkOnlyTheSideWithTheFaultMoves) {
  Sides sides = flat();
  EXPECT_EQ(sides.talk(), (Pair{0, 0}));
  sides.a.set(0, Health::kDown);
  EXPECT_EQ(sides.talk(), (Pair{1, 0}));
  sides.b.set(0, Health::kPaused);
  EXPECT_EQ(sides.talk(), (Pair{1, 1}));
}

TEST(Pairing, OnSeparateNetworksBothMove) {
  Sides sides({rail(0, 1), rail(1, 1)}, {rail(0, 2), rail(1, 2)});
  sides.a.set(0, Health::kDown);
  EXPECT_EQ(sides.talk(), (Pair{1, 1}));
}

TEST(Pairing, ARailOfAnotherFabricIsNeverChosen) {
  RailState other = rail(0, 2);
  other.port.fabric = Fabric::kRoceV1;
  Sides sides({rail(0, 1), other}, {rail(0, 3)});
  sides.a.set(0, Health::kDown);
  EXPECT_FALSE(sides.a.pairing.usable(sides.talk()));
}

TEST(Pairing, AFreshHomeIsOnlyALastResort) {
  Sides sides = flat();
  sides.a.set(0, Health::kFresh);
  EXPECT_EQ(sides.talk(), (Pair{1, 0}));
  EXPECT_FALSE(sides.a.pairing.improves({0, 0}, {1, 0}));
  sides.a.set(1, Health::kDown);
  EXPECT_EQ(sides.talk(), (Pair{0, 0}));
  sides.a.set(0, Health::kSteady);
  EXPECT_TRUE(sides.a.pairing.improves({0, 0}, {1, 0}));
  EXPECT_FALSE(sides.b.pairing.improves({0, 0}, {0, 1}));
}

TEST(Pairing, PairsThatFailAreTriedInTurnUntilPardoned) {
  Sides sides = flat();
  std::vector<Pair> tried;
  for (int i = 0; i < 8; ++i) {
    sides.a.pairing.fail(tried.emplace_back(sides.talk()));
  }
  for (size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(std::ranges::count(tried, tried[i]), 2);
    EXPECT_EQ(tried[i], tried[i + 4]);
  }
  sides.a.pairing.fail({0, 0});
  EXPECT_NE(sides.talk(), (Pair{0, 0}));
  sides.b.pairing.pardon();
  EXPECT_EQ(sides.talk(), (Pair{0, 0}));
}

TEST(Pairing, APeersResetExplainsTheLostLink) {
  Sides sides({rail(0, 1), rail(0, 2)}, {rail(0, 3)});
  sides.a.pairing.fail({0, 0});
  sides.b.set(0, Health::kFresh);
  EXPECT_EQ(sides.talk(), (Pair{0, 0}));
}

TEST(Pairing, OnlyAPauseThatCanHoldTheChannelUpStopsItsClock) {
  Sides sides = flat();
  sides.b.set(1, Health::kPaused);
  sides.talk();
  EXPECT_FALSE(sides.a.pairing.far_pause({0, 0}));
  EXPECT_TRUE(sides.a.pairing.far_pause({0, 1}));
  sides.b.set(0, Health::kDown);
  sides.talk();
  EXPECT_TRUE(sides.a.pairing.far_pause({0, 0}));
}

TEST(Pairing, EachPauseAndResumeIsNews) {
  Sides sides = flat();
  for (const Health health : {Health::kPaused, Health::kFresh}) {
    for (const size_t index : {1U, 0U}) {
      sides.a.set(index, health);
      EXPECT_TRUE(sides.a.pairing.owes_news(false));
      sides.talk();
    }
  }
}

TEST(Pairing, WithOnePairThereIsNoFailureToPardon) {
  Sides sides({rail(0, 1)}, {rail(0, 2)});
  Standing odd = sides.b.pairing.own();
  odd.failed[0][0] = 1;
  sides.a.pairing.hear(odd);
  EXPECT_EQ(sides.a.pairing.last_failure(), 0U);
}

TEST(Pairing, AFenceIsNewsUntilItIsHeardAndAnOldGreetingDoesNotUndoIt) {
  Sides sides = flat();
  sides.a.pairing.stand(sides.a.rails, {3, 4});
  const Standing old = sides.a.pairing.own();
  sides.talk();
  EXPECT_TRUE(sides.b.pairing.far_unfenced().contains(3));
  EXPECT_FALSE(sides.a.pairing.owes_news(false));
  sides.a.pairing.stand(sides.a.rails, {});
  EXPECT_TRUE(sides.a.pairing.owes_news(false));
  sides.talk();
  EXPECT_FALSE(sides.a.pairing.owes_news(false));
  sides.b.pairing.hear(old);
  EXPECT_FALSE(sides.b.pairing.far_unfenced().contains(3));
}

TEST(Pairing, OneHandshakeMakesBothSidesAgree) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto draw_rails = [&](uint8_t host) {
      std::vector<RailState> rails(1 + random() % kMaxRails);
      for (RailState& each : rails) each = rail(static_cast<uint8_t>(random() % 3), host++);
      return rails;
    };
    std::vector<RailState> near = draw_rails(10);
    Sides sides(std::move(near), draw_rails(20));
    for (int step = 0; step < 40; ++step) {
      Side& side = random() % 2 == 0 ? sides.a : sides.b;
      switch (random() % 4) {
        case 0:
          side.set(random() % side.rails.size(), static_cast<Health>(random() % 4));
          break;
        case 1:
          side.pairing.fail(side.pairing.best());
          break;
        case 2:
          side.pairing.pardon();
          break;
        default:
          sides.talk();
      }
    }
  }
}

}  // namespace
}  // namespace rebound::protocol
