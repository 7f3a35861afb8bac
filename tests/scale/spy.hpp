// Stands between the module and two of the functions that it calls.
#pragma once

#include <netinet/in.h>

#include <atomic>
#include <cstdint>

namespace scale_test {

struct Spy {
  std::atomic<int> qps;
  std::atomic<int> calls;               // Over IP.
  std::atomic<in_addr_t> first_callee;  // Since this was last zeroed.
  // If set, the next QP is made many times over, to learn `qp_bytes`.
  std::atomic<bool> weighs_qp;
  std::atomic<double> qp_bytes;
};
Spy& spy();

}  // namespace scale_test
