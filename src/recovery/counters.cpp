#include "recovery/counters.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <string>

#include "recovery/log.hpp"
#include "transport/handles.hpp"

namespace rebound::recovery {
namespace {

Counters& place(const std::string& folder) {
  static Counters unshared;
  if (folder.empty()) return unshared;
  try {
    std::string path = folder + "/XXXXXX";
    const transport::Fd file(mkostemp(path.data(), O_CLOEXEC), "mkostemp");
    transport::check(posix_fallocate(file.get(), 0, sizeof(Counters)), "posix_fallocate");
    // Mapped for as long as the process lives.
    return *reinterpret_cast<Counters*>(
        transport::map(sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, file.get()).release());
  } catch (const std::system_error& error) {
    // The launcher's folder exists only on its own host.
    REBOUND_LOG(DEBUG, "no counters in " + folder + ": " + error.what());
    return unshared;
  }
}

}  // namespace

Counters& counters(const char* folder) {
  static Counters& chosen = place(folder);
  return chosen;
}

}  // namespace rebound::recovery
