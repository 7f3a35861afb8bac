// Stands between the module and its libraries, in the program that this is linked into. Appends
// what the module asks of them to the file that SPY_LOG names, as JSON lines.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace {

constexpr char kVerbs[] = "IBVERBS_1.1";  // The library has older functions of the same names.

template <class... Values>
void note(const char* format, Values... values) {
  const int error = errno;
  if (const char* name = std::getenv("SPY_LOG")) {
    const std::unique_ptr<FILE, int (*)(FILE*)> log(std::fopen(name, "ae"), std::fclose);
    if (log) std::fprintf(log.get(), format, values...);
  }
  errno = error;
}

template <class Function>
Function* next(Function*, const char* name, const char* version = nullptr) {
  return reinterpret_cast<Function*>(version ? dlvsym(RTLD_NEXT, name, version)
                                             : dlsym(RTLD_NEXT, name));
}

std::array<char, INET6_ADDRSTRLEN> text_of(int family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, address, text.data(), text.size());
  return text;
}

void note_path(ibv_context* context, const ibv_qp_attr& set) {
  const ibv_global_route& route = set.ah_attr.grh;
  ibv_gid_entry source{};
  if (ibv_query_gid_ex(context, set.ah_attr.port_num, route.sgid_index, &source, 0) != 0) return;
  note(R"({"gid_index":%d,"roce":%d,"to":"%s","traffic_class":%d,"sl":%d,"hop_limit":%d,)"
       R"("mtu":%d,"rnr_timer":%d})"
       "\n",
       route.sgid_index, source.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1,
       text_of(AF_INET6, route.dgid.raw).data(), route.traffic_class, set.ah_attr.sl,
       route.hop_limit, 128 << set.path_mtu, set.min_rnr_timer);
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  if ((attr_mask & IBV_QP_PKEY_INDEX) != 0) note("{\"srq\":%s}\n", qp->srq ? "true" : "false");
  if ((attr_mask & IBV_QP_AV) != 0) note_path(qp->context, *attr);
  if ((attr_mask & IBV_QP_TIMEOUT) != 0) {
    note("{\"timeout\":%d,\"retries\":%d}\n", attr->timeout, attr->retry_cnt);
  }
  return next(ibv_modify_qp, "ibv_modify_qp", kVerbs)(qp, attr, attr_mask);
}

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = next(ibv_open_device, "ibv_open_device")(device);  // The emulator's.
  if (!context) note("{\"refused_by\":\"%s\"}\n", device->name);
  return context;
}

extern "C" int listen(int fd, int n) noexcept {
  const int result = next(listen, "listen")(fd, n);
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } own{};
  socklen_t size = sizeof own;
  if (result == 0 && getsockname(fd, &own.any, &size) == 0 && own.any.sa_family != AF_UNIX) {
    const auto host = own.any.sa_family == AF_INET ? text_of(AF_INET, &own.v4.sin_addr)
                                                   : text_of(AF_INET6, &own.v6.sin6_addr);
    note("{\"listens\":\"%s\",\"port\":%d}\n", host.data(), ntohs(own.v4.sin_port));
  }
  return result;
}

#pragma GCC visibility pop
