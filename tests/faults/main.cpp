// Runs one row, under hns-emu or in the rig, and under `rebound run`.
#include <charconv>
#include <span>

#include "rows.hpp"

using namespace fault_test;

int main(int argc, char** argv) try {
  require(argc >= 3, "usage: fault-row ROW[=COUNT] DEVICE...");
  for (const char* word : std::span(argv + 2, argv + argc)) devices().emplace_back(word);
  const std::string wanted = argv[1];
  const size_t name_length = std::min(wanted.find('='), wanted.size());
  set("FAILURE", "error");  // So that failures are logged though the program handles them.

  for (const Rows& rows : {nic_rows(), peer_rows(), control_rows(), program_rows(), failover_rows(),
                           soak_rows(), maintenance_rows()}) {
    for (const Row& row : rows) {
      if (row.name != wanted.substr(0, name_length)) continue;
      int count = row.count;
      if (const char* end = wanted.data() + wanted.size(); name_length < wanted.size()) {
        const auto parsed = std::from_chars(&wanted[name_length + 1], end, count);
        require(parsed.ec == std::errc{} && parsed.ptr == end && count > 0,
                "the count in " + wanted + " is not a positive number");
      }
      row.run(count);
      return EXIT_SUCCESS;
    }
  }
  throw std::runtime_error("there is no row " + wanted);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fault-row: %s\n", error.what());
  return EXIT_FAILURE;
}
