// Calls the preloaded uct_query_components with no UCX in the global scope, as happens when an
// interpreter loads MPI with RTLD_LOCAL.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

int main() {
  const auto query =
      reinterpret_cast<int8_t (*)(void**, unsigned*)>(dlsym(RTLD_DEFAULT, "uct_query_components"));
  void* components = nullptr;
  unsigned count = 0;
  if (query == nullptr || query(&components, &count) != 0) return 1;
  std::free(components);
  std::printf("%u\n", count);
}
