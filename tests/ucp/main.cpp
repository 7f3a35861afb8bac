// ucp-scenario NAME RECOVERIES OPERATIONS
#include <charconv>

#include "scenarios.hpp"

namespace {

uint64_t number(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  ucp_test::require(error == std::errc{} && end == text.end(), "not a count: " + std::string(text));
  return value;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace ucp_test;
  require(argc == 4, "usage: ucp-scenario NAME RECOVERIES OPERATIONS");
  for (const Scenarios& group :
       {atomic_scenarios(), memory_scenarios(), endpoint_scenarios(), worker_scenarios()}) {
    const auto found = group.find(argv[1]);
    if (found == group.end()) continue;
    found->second({number(argv[2]), number(argv[3])});
    return 0;
  }
  fail(std::string("unknown scenario: ") + argv[1]);
}
