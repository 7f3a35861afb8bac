// Loads the Rebound module when a process first asks UCX for its transports. Processes that never
// do, such as shells and mpirun, need neither UCX nor a device.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/utsname.h>

#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace {

using Status = int8_t;  // ucs_status_t is a packed enum.
using QueryComponents = Status (*)(void** components, unsigned* count);
using Refusal = const char* (*)();

constexpr Status kUnsupported = -22;  // UCS_ERR_UNSUPPORTED
constexpr char kModuleName[] = "libuct_rebound.so.0";
constexpr char kUcpName[] = "libucp.so.0";

pthread_once_t load_once = PTHREAD_ONCE_INIT;
QueryComponents real_query = nullptr;  // Stays null unless the module is registered with UCX.

// The handle is never closed: UCX keeps pointers into the module until the process ends.
void* open_beside(const void* neighbour, const char* name) {
  Dl_info place{};
  dladdr(neighbour, &place);
  const char* slash = std::strrchr(place.dli_fname, '/');
  const int folder_length = slash == nullptr ? 0 : static_cast<int>(slash + 1 - place.dli_fname);
  char path[PATH_MAX];
  std::snprintf(path, sizeof(path), "%.*s%s", folder_length, place.dli_fname, name);
  // Lazy, so that a UCX which lacks some function is refused by its version, not by a symbol.
  return dlopen(path, RTLD_LAZY);
}

// The module needs libucp. A program that has only libuct must get the one that belongs to it.
void complete_ucx() {
  if (dlopen(kUcpName, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  void* uct = dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (const void* inside = uct == nullptr ? nullptr : dlsym(uct, "uct_query_components")) {
    open_beside(inside, kUcpName);
  }
}

// Returns what went wrong, unless nothing did or the module has said it.
const char* load_module() {
  complete_ucx();
  void* module = open_beside(kModuleName, kModuleName);
  if (module == nullptr) return dlerror();
  const auto refusal = reinterpret_cast<Refusal>(dlsym(module, "rebound_refusal"));
  if (refusal == nullptr) return dlerror();
  if (refusal() != nullptr) return nullptr;
  // The module's own dependencies include libuct; RTLD_NEXT misses one loaded with RTLD_LOCAL.
  real_query = reinterpret_cast<QueryComponents>(dlsym(module, "uct_query_components"));
  return real_query == nullptr ? dlerror() : nullptr;
}

void load_or_explain() {
  const char* cause = load_module();
  if (cause == nullptr) return;
  utsname host{};
  uname(&host);
  std::fprintf(stderr, "rebound: cannot start on %s: %s\n", host.nodename, cause);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] Status uct_query_components(void** components,
                                                                      unsigned* count) {
  pthread_once(&load_once, load_or_explain);
  return real_query == nullptr ? kUnsupported : real_query(components, count);
}
