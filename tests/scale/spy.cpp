#include "spy.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstring>

#include "system.hpp"

namespace scale_test {
namespace {

template <class Function>
Function* real(Function*, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// The first QP of a context also pays for tables and doorbell pages, so it is left out.
double weigh_qp(const std::function<ibv_qp*()>& create) {
  std::array<Owned<ibv_qp*>, 33> qps;
  int64_t before = 0;
  for (Owned<ibv_qp*>& qp : qps) {
    qp = {create(), ibv_destroy_qp};
    if (before == 0) before = footprint();
  }
  return static_cast<double>(footprint() - before) / (qps.size() - 1);
}

void note_contact(const void* ipv4) {
  in_addr_t address = 0;
  std::memcpy(&address, ipv4, sizeof address);
  spy().awaited.compare_exchange_strong(address, 0);
}

}  // namespace

Spy& spy() {
  static Spy seen;
  return seen;
}

}  // namespace scale_test

using scale_test::spy;

#pragma GCC visibility push(default)

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  static auto* const create = scale_test::real(ibv_create_qp, "ibv_create_qp");
  if (spy().weighs_qp.exchange(false)) {
    spy().qp_bytes = scale_test::weigh_qp([=] {
      ibv_qp_init_attr copy = *wanted;
      return create(pd, &copy);
    });
  }
  ++spy().qps;
  ibv_qp* qp = create(pd, wanted);
  if (qp != nullptr && spy().favourite != 0) spy().awaited = spy().favourite.exchange(0);
  return qp;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  static auto* const modify = scale_test::real(ibv_modify_qp, "ibv_modify_qp");
  constexpr size_t kIpv4At = 12;
  if ((mask & IBV_QP_AV) != 0) scale_test::note_contact(&attributes->ah_attr.grh.dgid.raw[kIpv4At]);
  return modify(qp, attributes, mask);
}

int connect(int socket, const sockaddr* address, socklen_t length) {
  static auto* const call = scale_test::real(connect, "connect");
  if (address->sa_family == AF_INET) {
    ++spy().calls;
    scale_test::note_contact(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
    spy().overtakers += spy().awaited != 0;
  }
  return call(socket, address, length);
}

#pragma GCC visibility pop
