// Atomics take effect once, on a target that is asleep.
#include <array>
#include <cinttypes>
#include <cstdio>

#include "scenarios.hpp"

namespace ucp_test {
namespace {

constexpr int kInitiators = 4;
constexpr size_t kWindow = 128;

// As many distinct values as the counter's final one, all below it, are every value once.
template <class Word>
void fetch_add(const Goal& goal) {
  struct Tally {
    std::atomic<uint64_t> count;
    std::array<std::atomic<uint64_t>, 1 << 25> seen;  // A bit for each value.
  };
  const Shared<Tally> tally;
  const auto initiator = [&](Node& node, const Access& access) {
    const Word one = 1;
    std::array<Word, kWindow> values{};
    Requests requests;
    while (tally->count < goal.operations || !node.team.weathered(goal.recoveries)) {
      for (Word& value : values) {
        requests.push_back(access.remote.atomic(UCP_ATOMIC_OP_ADD, 0, one, &value));
      }
      node.worker.finish(requests);
      for (const Word value : values) {
        const uint64_t bit = uint64_t{1} << value % 64;
        require((tally->seen.at(value / 64).fetch_or(bit) & bit) == 0, "a value came twice");
      }
      tally->count += kWindow;
    }
  };
  const auto verdict = [&](const Memory& memory) {
    require_equal(memory.word<Word>(0), tally->count, "the counter");
    for (size_t i = 0; i < tally->count / 64; ++i) {
      require(tally->seen[i] == UINT64_MAX, "a value never came");
    }
    std::printf("%" PRIu64 " fetch-and-adds\n", tally->count.load());
  };
  PassiveTarget{.initiators = kInitiators, .length = 8, .initiator = initiator, .verdict = verdict}
      .run();
}

// The lock guards a counter that its holder raises with a get and a put.
template <class Word>
void lock(const Goal& goal) {
  constexpr size_t kLock = 0;
  constexpr size_t kCounter = 64;
  struct Witness {
    std::atomic<int> holders;
    std::atomic<uint64_t> turns;
  };
  const Shared<Witness> witness;
  const auto initiator = [&](Node& node, const Access& access) {
    const Word nobody = 0;
    const Word me = node.team.rank();
    while (witness->turns < goal.operations || !node.team.weathered(goal.recoveries)) {
      Word holder = me;
      node.worker.finish(access.remote.atomic(UCP_ATOMIC_OP_CSWAP, kLock, nobody, &holder));
      require(holder != me, "a compare-and-swap saw its own effect");
      if (holder != nobody) continue;
      require(++witness->holders == 1, "the lock has two holders");
      uint64_t count = 0;
      const std::span bytes(reinterpret_cast<char*>(&count), sizeof count);
      node.worker.finish(access.remote.get(kCounter, bytes));
      require_equal(count++, witness->turns++, "the guarded counter");
      node.worker.finish(access.remote.put(kCounter, {bytes.data(), bytes.size()}));
      node.worker.fence();
      --witness->holders;
      node.worker.finish(access.remote.atomic(UCP_ATOMIC_OP_SWAP, kLock, nobody, &holder));
      require_equal(holder, me, "the holder at release");
    }
  };
  const auto verdict = [&](const Memory& memory) {
    require_equal(memory.word<uint64_t>(kLock), 0, "the lock");
    require_equal(memory.word<uint64_t>(kCounter), witness->turns, "the guarded counter");
  };
  PassiveTarget{
      .initiators = kInitiators, .length = 128, .initiator = initiator, .verdict = verdict}
      .run();
}

template <class Word>
struct Step {
  Word operand;
  Word result;
  Word expected;
};

// Posts a window of atomics on one word, with and without fetching, and follows them in `model`.
template <class Word>
void mix_opcodes(const Access& access, size_t offset, uint64_t round, Word& model) {
  constexpr std::array kOpcodes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
  std::array<Step<Word>, kWindow> steps{};
  Requests requests;
  for (size_t i = 0; i < kWindow; ++i) {
    std::array<Word, 3> random{};
    std::memcpy(random.data(), pattern(round * 4001 + i * 24, sizeof random).data(), sizeof random);
    const ucp_atomic_op_t opcode = kOpcodes[random[2] % kOpcodes.size()];
    const bool coin = (random[2] & 0x100) != 0;
    const bool fetch = coin || opcode == UCP_ATOMIC_OP_SWAP || opcode == UCP_ATOMIC_OP_CSWAP;
    Step<Word>& step = steps[i];
    step.operand = opcode == UCP_ATOMIC_OP_CSWAP && coin ? model : random[0];
    step.result = random[1];
    step.expected = fetch ? model : step.result;
    if (opcode == UCP_ATOMIC_OP_ADD) model += step.operand;
    if (opcode == UCP_ATOMIC_OP_AND) model &= step.operand;
    if (opcode == UCP_ATOMIC_OP_OR) model |= step.operand;
    if (opcode == UCP_ATOMIC_OP_XOR) model ^= step.operand;
    if (opcode == UCP_ATOMIC_OP_SWAP) model = step.operand;
    if (opcode == UCP_ATOMIC_OP_CSWAP && model == step.operand) model = step.result;
    requests.push_back(
        access.remote.atomic(opcode, offset, step.operand, fetch ? &step.result : nullptr));
  }
  access.endpoint.worker().finish(requests);
  for (const auto& step : steps) require_equal(step.result, step.expected, "a fetched value");
}

void opcodes(const Goal& goal) {
  struct Words {
    uint64_t wide;
    uint32_t narrow;
    uint32_t neighbour;  // Stays zero.
  };
  const Shared<Words> model;
  const auto initiator = [&](Node& node, const Access& access) {
    for (uint64_t round = 0; !node.team.weathered(goal.recoveries); ++round) {
      mix_opcodes(access, offsetof(Words, wide), round, model->wide);
      mix_opcodes(access, offsetof(Words, narrow), round, model->narrow);
    }
  };
  const auto verdict = [&](const Memory& memory) {
    require(std::memcmp(memory.data(), model.operator->(), sizeof(Words)) == 0,
            "the words differ from the model");
  };
  PassiveTarget{
      .initiators = 1, .length = sizeof(Words), .initiator = initiator, .verdict = verdict}
      .run();
}

}  // namespace

Scenarios atomic_scenarios() {
  return {{"fetch_add32", fetch_add<uint32_t>},
          {"fetch_add64", fetch_add<uint64_t>},
          {"lock32", lock<uint32_t>},
          {"lock64", lock<uint64_t>},
          {"opcodes", opcodes}};
}

}  // namespace ucp_test
