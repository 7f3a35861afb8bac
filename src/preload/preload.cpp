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

pthread_once_t load_once = PTHREAD_ONCE_INIT;
QueryComponents real_query = nullptr;  // Stays null unless the module is registered with UCX.

// The handle is never closed: UCX keeps pointers into the module until the process ends.
void* open_module() {
  Dl_info self{};
  dladdr(kModuleName, &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  const int folder_length = slash == nullptr ? 0 : static_cast<int>(slash + 1 - self.dli_fname);
  char path[PATH_MAX];
  std::snprintf(path, sizeof(path), "%.*s%s", folder_length, self.dli_fname, kModuleName);
  // Lazy, so that a UCX which lacks some function is refused by its version, not by a symbol.
  return dlopen(path, RTLD_LAZY);
}

// Returns null, or the reason why this process cannot use Rebound.
const char* load_module() {
  void* module = open_module();
  if (module == nullptr) return dlerror();
  const auto refusal = reinterpret_cast<Refusal>(dlsym(module, "rebound_refusal"));
  if (refusal == nullptr) return dlerror();
  if (const char* cause = refusal()) return cause;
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
