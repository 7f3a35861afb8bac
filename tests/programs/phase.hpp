// What the MPI and OpenSHMEM workloads share. Each is a series of phases, and each phase goes on
// until enough resets have struck it, however fast the machine is.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "recovery/counters.hpp"

namespace workload {

using Word = long;  // A type that both interfaces have atomics for.
using Words = std::vector<Word>;

// Ends the process without finalizing, so that the launcher ends the job.
inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  std::_Exit(1);
}

// No word of one round and origin equals that of another.
inline Words pattern(Word round, int origin, int count) {
  Words words(count);
  std::iota(words.begin(), words.end(), (round * 256 + origin + 1) << 24);
  return words;
}

inline void expect_each_once(Words values) {
  std::sort(values.begin(), values.end());
  Words expected(values.size());
  std::iota(expected.begin(), expected.end(), 0);
  expect(values == expected, "the counter did not return each value exactly once");
}

class Phase {
 public:
  Phase(std::string name, Word recoveries) : name_(std::move(name)), recoveries_(recoveries) {}

  bool has_had_enough() const {
    const Totals now = read_totals();
    return now.recoveries - start_.recoveries >= recoveries_ && now.replayed > start_.replayed;
  }

  // Stays outside the library, where operations that UCP emulates would never be answered.
  void sleep_to_the_end() const {
    while (!std::filesystem::exists(name_ + ".done")) usleep(10'000);
  }

  // `payload` is the least that the phase must have sent.
  void end(Word operations, Word payload) const {
    const Totals now = read_totals();
    std::ofstream("phases.json", std::ios::app)
        << R"({"phase":")" << name_ << R"(","operations":)" << operations << R"(,"payload":)"
        << payload << R"(,"recoveries":)" << now.recoveries - start_.recoveries << R"(,"replayed":)"
        << now.replayed - start_.replayed << "}\n";
    const std::ofstream done(name_ + ".done");
  }

 private:
  struct Totals {
    Word replayed = 0;
    Word recoveries = 0;  // Of one process, since a reset counts in each.
  };

  static Totals read_totals() {
    const char* folder = std::getenv("UCX_REBOUND_COUNTERS_DIR");
    expect(folder != nullptr, "this program needs 'rebound run --report'");
    Totals totals;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      rebound::recovery::Counters process{};
      std::ifstream(entry.path()).read(reinterpret_cast<char*>(&process), sizeof(process));
      totals.replayed += static_cast<Word>(process.replayed);
      totals.recoveries = std::max(totals.recoveries, static_cast<Word>(process.recoveries));
    }
    return totals;
  }

  std::string name_;
  Word recoveries_;
  Totals start_ = read_totals();
};

inline Word parse_count(const char* text) {
  char* end = nullptr;
  const Word count = std::strtol(text, &end, 10);
  expect(end != text && *end == '\0' && count >= 0, "a count is not a whole number");
  return count;
}

}  // namespace workload
