// Benchmarks of many peers, absent targets and the background thread, through UCT.
// Each case prints one round of JSON lines. UCX_NET_DEVICES names the port.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cases.hpp"
#include "child.hpp"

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

double in_child(const std::function<double()>& measure) {
  const Shared<double> result;
  Child child([&] {
    alarm(300);
    *result = measure();
    std::fflush(stdout);
    _exit(0);
  });
  expect(child.wait() == 0, "a measurement failed");
  return *result;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace scale_bench

int main(int argc, char** argv) try {
  using namespace scale_bench;
  const std::map<std::string, void (*)()> cases{
      {"scatter", scatter}, {"absent-target", absent_target}, {"background", background}};
  std::string usage = "usage: scale_bench CASE...; the cases are";
  for (const auto& [name, run] : cases) usage += " " + name;
  expect(argc > 1, usage);
  for (int i = 1; i < argc; ++i) {
    expect(cases.contains(argv[i]), usage);
    cases.at(argv[i])();
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale_bench: %s\n", error.what());
  return 1;
}
