// Benchmarks of many peers, absent targets and the background thread, through UCT.
// Each round of a case prints JSON lines. UCX_NET_DEVICES names the port.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cases.hpp"

namespace scale_bench {

void print(const Row& row) {
  fmt::print(R"({{"case": "{}", "unit": "{}", "value": {:.4g})", row.title, row.unit, row.value);
  if (row.reference) {
    fmt::print(R"(, "reference": {:.4g}, "against": "{}")", *row.reference, row.against);
  }
  if (row.at_most) fmt::print(R"(, "at_most": {})", *row.at_most);
  if (row.at_least) fmt::print(R"(, "at_least": {})", *row.at_least);
  fmt::print("}}\n");
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

template <void (*round)()>
void repeat(int rounds) {
  while (rounds-- > 0) round();
}

}  // namespace scale_bench

int main(int argc, char** argv) try {
  using namespace scale_bench;
  const std::map<std::string, void (*)(int)> cases{{"scatter", repeat<scatter>},
                                                   {"absent-target", repeat<absent_target>},
                                                   {"background", repeat<background>},
                                                   {"growth", growth},
                                                   {"idle-peers", repeat<idle_peers>}};
  std::string usage = "usage: scale_bench ROUNDS CASE...; the cases are";
  for (const auto& [name, run] : cases) usage += " " + name;
  const int rounds = argc > 2 ? std::atoi(argv[1]) : 0;
  expect(rounds > 0, usage);
  for (int i = 2; i < argc; ++i) {
    expect(cases.contains(argv[i]), usage);
    cases.at(argv[i])(rounds);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale_bench: %s\n", error.what());
  return 1;
}
