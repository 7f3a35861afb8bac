// Checks the results of OpenSHMEM's operations while the NIC resets.
//   shmem_workload RECOVERIES FETCHES
// Each phase lasts for RECOVERIES resets. The other PEs work on the memory of PE 0.
#include <shmem.h>

#include <thread>

#include "phase.hpp"

namespace workload {
namespace {

constexpr int kBlock = 20'000;
constexpr Word kBlockBytes = kBlock * sizeof(Word);
constexpr Word kStop = -1;

struct Symmetric {
  Word counter, finished, filled, emptied, fetched;
  int narrow_counter;
  unsigned long bits;
  Word block[kBlock];
};

// PE 0 waits for a flag behind a fence, then clears the block: no byte may come late, or twice.
void signal_behind_a_fence(Symmetric& shared, const Phase& phase) {
  for (Word round = 1; shmem_my_pe() == 0; ++round) {
    shmem_long_wait_until(&shared.filled, SHMEM_CMP_NE, round - 1);
    if (shared.filled == kStop) return;
    expect(Words(shared.block, std::end(shared.block)) == pattern(round, 1, kBlock),
           "the flag came before the data");
    std::fill_n(shared.block, kBlock, 0);
    std::this_thread::yield();
    expect(std::count(shared.block, std::end(shared.block), 0) == kBlock, "a put landed again");
    shmem_long_atomic_set(&shared.emptied, round, 1);
  }
  if (shmem_my_pe() != 1) return phase.sleep_to_the_end();
  Word rounds = 0;
  while (!phase.has_had_enough()) {
    shmem_long_put(shared.block, pattern(++rounds, 1, kBlock).data(), kBlock, 0);
    shmem_fence();
    shmem_long_p(&shared.filled, rounds, 0);
    shmem_long_wait_until(&shared.emptied, SHMEM_CMP_EQ, rounds);
  }
  shmem_long_p(&shared.filled, kStop, 0);
  phase.end(rounds, rounds * kBlockBytes);
}

void put_and_get(Symmetric& shared, const Phase& phase) {
  if (shmem_my_pe() != 1) return phase.sleep_to_the_end();
  Word rounds = 0;
  while (!phase.has_had_enough()) {
    const Words words = pattern(++rounds, 2, kBlock);
    shmem_long_put_nbi(shared.block, words.data(), kBlock, 0);
    shmem_quiet();
    Words read(kBlock);
    shmem_long_get(read.data(), shared.block, kBlock, 0);
    expect(read == words, "shmem_get after shmem_put");
    expect(shmem_long_g(&shared.block[kBlock - 1], 0) == words.back(), "shmem_g");
  }
  phase.end(3 * rounds, 2 * rounds * kBlockBytes);
}

// Each of these returns what the one before it left.
void chain_atomics(Symmetric& shared, Word round) {
  const int narrow = static_cast<int>(round);
  expect(shmem_int_atomic_fetch_inc(&shared.narrow_counter, 0) == narrow, "a 32-bit increment");
  expect(shmem_ulong_atomic_fetch_or(&shared.bits, 0b0110, 0) == 0, "fetch_or");
  expect(shmem_ulong_atomic_fetch_xor(&shared.bits, 0b0011, 0) == 0b0110, "fetch_xor");
  expect(shmem_ulong_atomic_fetch_and(&shared.bits, 0b1100, 0) == 0b0101, "fetch_and");
  expect(shmem_ulong_atomic_compare_swap(&shared.bits, 0b0100, 9, 0) == 0b0100, "compare_swap");
  expect(shmem_ulong_atomic_swap(&shared.bits, 0, 0) == 9, "swap");
}

// Returns the values that this PE drew from the counter.
Words count(Symmetric& shared, const Phase& phase, Word fetches) {
  Words values;
  if (shmem_my_pe() == 0) {
    phase.sleep_to_the_end();
    return values;
  }
  for (Word round = 0; values.empty() || values.back() < fetches || !phase.has_had_enough();) {
    for (int i = 0; i < 50; ++i) values.push_back(shmem_long_atomic_fetch_inc(&shared.counter, 0));
    if (shmem_my_pe() == 1) chain_atomics(shared, round++);
  }
  shmem_long_atomic_add(&shared.fetched, std::ssize(values), 0);
  shmem_quiet();
  const bool last = shmem_long_atomic_fetch_inc(&shared.finished, 0) == shmem_n_pes() - 2;
  if (last) phase.end(shmem_long_atomic_fetch(&shared.fetched, 0), 0);
  return values;
}

// PE 0 learns which values were drawn through files, so as not to rely on what is under test.
void expect_drawn_once(const Words& values, const Symmetric& shared) {
  const auto name = [](int pe) { return "drawn." + std::to_string(pe); };
  {
    std::ofstream file(name(shmem_my_pe()));
    for (const Word value : values) file << value << '\n';
  }
  shmem_barrier_all();
  if (shmem_my_pe() != 0) return;
  Words all;
  for (int pe = 0; pe < shmem_n_pes(); ++pe) {
    std::ifstream file(name(pe));
    for (Word value = 0; file >> value;) all.push_back(value);
  }
  expect_each_once(all);
  expect(shared.counter == std::ssize(all) && shared.fetched == shared.counter, "the totals");
}

}  // namespace
}  // namespace workload

int main(int argc, char** argv) {
  using namespace workload;
  expect(argc == 3, "usage: shmem_workload RECOVERIES FETCHES");
  shmem_init();
  expect(shmem_n_pes() >= 3, "this program needs three PEs or more");
  auto& shared = *static_cast<Symmetric*>(shmem_calloc(1, sizeof(Symmetric)));
  shmem_long_atomic_fetch(&shared.counter, 0);  // UCP needs both ends awake to connect them.
  const auto begin = [&](const char* name) {
    shmem_barrier_all();
    Phase phase(name, parse_count(argv[1]));
    shmem_barrier_all();
    return phase;
  };
  signal_behind_a_fence(shared, begin("fence"));
  put_and_get(shared, begin("put_get"));
  expect_drawn_once(count(shared, begin("counter"), parse_count(argv[2])), shared);
  shmem_free(&shared);
  shmem_finalize();
}
