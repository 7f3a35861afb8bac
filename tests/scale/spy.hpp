// Stands between the module and three of the functions that it calls.
#pragma once

#include <netinet/in.h>

#include <atomic>
#include <cstdint>

namespace scale_test {

struct Spy {
  std::atomic<int> qps;
  std::atomic<int> calls;  // Over IP.
  // Becomes `awaited` when a QP is next made, as calls before that cannot offer a link.
  std::atomic<in_addr_t> favourite;
  // Is zeroed when that address is called, or a QP is connected to it. Until then, calls to others
  // count as `overtakers`.
  std::atomic<in_addr_t> awaited;
  std::atomic<int> overtakers;
  // If set, the next QP is made many times over, to learn `qp_bytes`.
  std::atomic<bool> weighs_qp;
  std::atomic<double> qp_bytes;
};
Spy& spy();

}  // namespace scale_test
