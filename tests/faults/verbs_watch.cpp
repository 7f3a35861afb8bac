#include "verbs_watch.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace fault_test {
namespace {

std::atomic<int> domains, qps, modifies, registrations, others;
std::atomic<pid_t> program_thread;  // Zero unless verbs are held.
std::atomic<unsigned> turns;
std::atomic<bool> stops_at_qp;

[[noreturn]] void give_up(const char* verb) {
  std::fprintf(stderr, "the program's thread waits for %s\n", verb);
  std::_Exit(EXIT_FAILURE);
}

template <class Verb>
Verb* watched(Verb*, const char* name, std::atomic<int>& count) {
  if (program_thread == gettid()) give_up(name);
  const unsigned first = turns;
  for (int naps = 0; program_thread != 0 && turns - first < 3; ++naps) {
    if (naps == 200'000) give_up(name);
    usleep(100);
  }
  ++count;
  return reinterpret_cast<Verb*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

VerbCounts verb_counts() {
  return {domains, qps, modifies, registrations};
}

void hold_verbs(bool hold) {
  program_thread = hold ? gettid() : 0;
}

void take_turn() {
  ++turns;
}

void stop_at_next_qp() {
  stops_at_qp = true;
}

}  // namespace fault_test

#undef ibv_reg_mr
#define WATCHED(verb, count) fault_test::watched(verb, #verb, fault_test::count)

#pragma GCC visibility push(default)

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return WATCHED(ibv_alloc_pd, domains)(context);
}

ibv_cq* ibv_create_cq(ibv_context* context, int size, void* own, ibv_comp_channel* channel,
                      int vector) {
  return WATCHED(ibv_create_cq, others)(context, size, own, channel, vector);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  return WATCHED(ibv_create_srq, others)(pd, attributes);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (fault_test::stops_at_qp.exchange(false)) raise(SIGSTOP);
  return WATCHED(ibv_create_qp, qps)(pd, attributes);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return WATCHED(ibv_modify_qp, modifies)(qp, attributes, mask);
}

int ibv_destroy_qp(ibv_qp* qp) {
  return WATCHED(ibv_destroy_qp, others)(qp);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  return WATCHED(ibv_reg_mr, registrations)(pd, address, length, access);
}

// The header's macro picks this or the one above.
ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  return WATCHED(ibv_reg_mr_iova2, registrations)(pd, address, length, iova, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  return WATCHED(ibv_dereg_mr, others)(mr);
}

#pragma GCC visibility pop
