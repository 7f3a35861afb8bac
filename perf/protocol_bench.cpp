// What the protocol adds to each operation, without any NIC.
#include <benchmark/benchmark.h>

#include <array>
#include <vector>

#include "protocol/inbound.hpp"
#include "protocol/log.hpp"

namespace rebound::protocol {
namespace {

// From logging to retiring, with as many frames under way as the argument says.
void frame_life(benchmark::State& state) {
  std::vector<Entry> frames(state.range(0));
  Log log;
  Inbound far;
  while (state.KeepRunningBatch(state.range(0))) {
    for (Entry& frame : frames) {
      log.add_frame(frame, Cargo::kMessages);
      log.add_operation(frame, Cargo::kMessages);
      benchmark::DoNotOptimize(log.next());
      log.advance(frame);
      far.accept(Cargo::kMessages);
      far.release();
    }
    log.acknowledge(far.received(), far.released(), [](Entry&) {});
  }
}
BENCHMARK(frame_life)->Arg(1)->Arg(kCredits);

// Packing and unpacking one message of this length.
void packed_record(benchmark::State& state) {
  const std::vector<std::byte> message(state.range(0));
  const size_t size = packed_size(message.size());
  const size_t count = kMaxBody / size;
  std::array<std::byte, kMaxBody> frame{};
  while (state.KeepRunningBatch(static_cast<int64_t>(count))) {
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(begin_record(&frame[i * size], Kind{1}, message.size()), message.data(),
                  message.size());
    }
    benchmark::ClobberMemory();
    for_each_record(Kind::kPackedMessages, Bytes(frame).first(count * size), [](Kind, Bytes body) {
      benchmark::DoNotOptimize(body);
      return true;
    });
  }
}
BENCHMARK(packed_record)->Arg(16)->Arg(77)->Arg(1024);

// Ordering a get behind as many unacknowledged puts as the argument says.
void overlap_search(benchmark::State& state) {
  std::vector<Entry> puts(state.range(0));
  Entry get;
  Log log;
  for (Entry& put : puts) {
    log.add_frame(put, Cargo::kStores);
    log.add_operation(put, Cargo::kStores, {0, 8});
  }
  while (state.KeepRunning()) {
    log.add_read(get, {8, 16});
    log.remove(get);
  }
}
BENCHMARK(overlap_search)->Arg(0)->Arg(16)->Arg(Log::kLimit);

}  // namespace
}  // namespace rebound::protocol
