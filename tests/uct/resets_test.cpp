// Under a NIC that resets again and again, and under one that stays away too long.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "mix.hpp"
#include "pair.hpp"

namespace uct_test {
namespace {

int setting(const char* name, int otherwise) {
  const char* value = getenv(name);
  return value ? std::stoi(value) : otherwise;
}

class Resets : public Pair {
 protected:
  void await_resets(int count) {
    const int goal = outages().resumed + count;
    chatter_until(both, ep.get(), [&] { return outages().resumed >= goal; });
  }
  void await_outage() {
    chatter_until(both, ep.get(), [] { return outages().ongoing(); });
  }
};

TEST_F(Resets, AMixOfEveryOperationAgreesWithPlainMemory) {
  const long replayed = outages().replayed;
  for (int seed = 0; seed < setting("MIX_SEEDS", 4); ++seed) {
    SCOPED_TRACE(seed);
    Mix forth(2 * seed, near, far);
    Mix back(2 * seed + 1, far, near);
    std::mt19937 random(seed);
    const int goal = outages().resumed + setting("MIX_RESETS", 12);
    for (int turn = 0; turn < 4 || outages().resumed < goal; ++turn) {
      // In some rounds a side does not poll, so that the other runs out of credits.
      const int round = turn % 4;
      if (round < 2) (round == 0 ? back : forth).flood();
      for (uint32_t steps = random() % 3000; steps > 0; --steps) {
        forth.step();
        back.step();
        if (round != 0 && random() % 8 == 0) near.progress();
        if (round != 1 && random() % 8 == 0) far.progress();
      }
    }
    forth.finish(both);
    back.finish(both);
  }
  EXPECT_GT(outages().replayed, replayed);
  EXPECT_TRUE(near.failures.empty() && far.failures.empty());
}

TEST_F(Resets, AnOldKeyAndMemoryRegisteredInAnOutageWork) {
  const int refused = outages().by_access_error;
  const Memory old(far, 100'000, 1);
  await_resets(3);
  await_outage();
  const Memory fresh(far, 100'000, 2);
  const Memory local(near, 100'000);
  for (const Memory* remote : {&old, &fresh, &old}) {
    EXPECT_EQ(get(local.iov(0, 100'000), *remote), UCS_OK);
    EXPECT_EQ(local.bytes(), remote->bytes());
    await_resets(1);
  }
  EXPECT_EQ(outages().by_access_error, refused);  // No stale key was tried.
}

TEST_F(Resets, ARegionWorksAfterItsCachedNeighbourIsUnmapped) {
  constexpr size_t kHalf = 1 << 16;
  auto* pages = static_cast<uint8_t*>(
      mmap(nullptr, 2 * kHalf, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const Owned<uint8_t*> mapping(pages, [](uint8_t* rest) { munmap(rest, kHalf); });
  std::memset(pages, 7, kHalf);
  Memory(far, pages, 2 * kHalf).deregister();
  const Memory remote(far, pages, kHalf);
  munmap(pages + kHalf, kHalf);
  await_resets(2);
  const Memory local(near, kHalf);
  EXPECT_EQ(get(local.iov(0, kHalf), remote), UCS_OK);
  EXPECT_EQ(local.bytes(), Bytes(kHalf, 7));
}

TEST_F(Resets, WhatWasAcceptedArrivesWhileBothProgramsSleep) {
  const Memory remote(far, 8000);
  const Memory local(near, 4000, 0xff);
  await_outage();
  for (size_t at = 0; at < 4000; at += 8) {
    ASSERT_EQ(uct_ep_put_short(ep.get(), local.data(), 8, remote.address(at), remote.key()),
              UCS_OK);
  }
  Completion put;
  const uct_iov_t iov = local.iov(0, 4000);
  ASSERT_EQ(uct_ep_put_zcopy(ep.get(), &iov, 1, remote.address(4000), remote.key(), &put),
            UCS_INPROGRESS);
  const std::atomic_ref last_word(*reinterpret_cast<uint64_t*>(remote.data() + 7992));
  progress_until({}, [&] { return last_word != 0; });
  EXPECT_EQ(remote.bytes(), Bytes(8000, 0xff));
  EXPECT_FALSE(put.done());  // Callbacks come only from progress.
  progress_until({&near}, [&] { return put.done(); });
}

TEST_F(Resets, KeptMessagesOutliveRebuilds) {
  std::vector<uint8_t*> kept;
  far.on_message = [&](uint8_t* data, size_t, unsigned flags) {
    EXPECT_NE(flags & UCT_CB_PARAM_FLAG_DESC, 0U);
    std::memset(data - Node::kHeadroom, 0xee, Node::kHeadroom);
    kept.push_back(data);
    return UCS_INPROGRESS;
  };
  for (int i = 0; i < 700; ++i) send(both, ep.get(), Bytes(5000, i % 251));
  progress_until(both, [&] { return kept.size() == 700; });
  await_resets(3);
  for (int i = 0; i < 700; ++i) {
    ASSERT_EQ(Bytes(kept[i], kept[i] + 5000), Bytes(5000, i % 251));
    uct_iface_release_desc(kept[i] - Node::kHeadroom);
  }
}

TEST_F(Resets, NoNicTouchesABufferAfterCancelOrDestroy) {
  constexpr size_t kLength = 1 << 20;
  const Memory remote(far, kLength, 1);
  const Memory local(near, 8 * kLength);
  int cancelled = 0;
  for (const int goal = outages().resumed + 15; outages().resumed < goal || cancelled == 0;) {
    Endpoint doomed = near.connect(far.address());
    std::array<Completion, 8> gets;
    for (size_t i = 0; i < gets.size(); ++i) {
      const uct_iov_t iov = local.iov(i * kLength, kLength);
      submit(both, [&] {
        return uct_ep_get_zcopy(doomed.get(), &iov, 1, remote.address(), remote.key(), &gets[i]);
      });
    }
    if (cancelled % 2 == 0) flush(both, doomed.get(), UCT_FLUSH_FLAG_CANCEL);
    doomed.reset();
    ASSERT_TRUE(std::ranges::all_of(gets, &Completion::done));
    cancelled += gets.back().status == UCS_ERR_CANCELED;
    std::memset(local.data(), 0, 8 * kLength);
    // The channel goes on, with no gap in its numbers.
    send(both, ep.get(), {1});
    ASSERT_EQ(flush(both, ep.get()), UCS_OK);
    ASSERT_EQ(std::memchr(local.data(), 1, 8 * kLength), nullptr);
  }
  EXPECT_TRUE(near.failures.empty());
}

// The outage lasts several times UCX_REBOUND_RECOVERY_TIMEOUT.
using LongOutage = Resets;

TEST_F(LongOutage, FailsTheEndpointOnceAndThenAllowsANewOne) {
  const Memory remote(far, 4096);
  const Memory local(near, 4096);
  const Endpoint unused = far.connect(near.address());
  await_outage();
  Completion put;
  const uct_iov_t iov = local.iov(0, 4096);
  ASSERT_EQ(uct_ep_put_zcopy(ep.get(), &iov, 1, remote.address(), remote.key(), &put),
            UCS_INPROGRESS);
  EXPECT_EQ(flush(both, ep.get()), UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_TRUE(put.done());
  EXPECT_EQ(put.status, UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_EQ(try_send(ep.get(), {1}), UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_EQ(near.failures, (decltype(near.failures){{ep.get(), UCS_ERR_ENDPOINT_TIMEOUT}}));
  // A program that only receives must hear of it too.
  progress_until(both, [&] { return !far.failures.empty(); });
  EXPECT_EQ(far.failures, (decltype(far.failures){{unused.get(), UCS_ERR_ENDPOINT_TIMEOUT}}));

  progress_until(both, [&] {
    const Endpoint again = near.connect(far.address());
    return try_send(again.get(), {2}) < 0 ? false : flush(both, again.get()) == UCS_OK;
  });
  progress_until(both, [&] { return !far.messages.empty(); });
  EXPECT_EQ(far.messages, std::vector<Bytes>{{2}});
}

}  // namespace
}  // namespace uct_test
