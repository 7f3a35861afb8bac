// Stands in for a process that used Rebound: leaves a counters file with the given values.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

#include "recovery/counters.hpp"

int main(int argc, char** argv) {
  const char* folder = std::getenv("UCX_REBOUND_COUNTERS_DIR");
  if (argc != 7 || folder == nullptr) {
    std::fputs("usage, below 'rebound run --report': BYTES RECOVERIES REPLAYED FAILED US MOVES\n",
               stderr);
    return 2;
  }
  const auto value = [&](int index) { return std::strtoull(argv[index], nullptr, 10); };
  const rebound::recovery::Counters counters{.bytes_sent = value(1),
                                             .recoveries = value(2),
                                             .replayed = value(3),
                                             .failed_endpoints = value(4),
                                             .longest_pause_us = value(5),
                                             .moves = value(6)};
  std::ofstream file(folder + ("/" + std::to_string(getpid())), std::ios::binary);
  return file.write(reinterpret_cast<const char*>(&counters), sizeof(counters)).flush() ? 0 : 1;
}
