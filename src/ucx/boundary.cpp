#include "ucx/boundary.hpp"

#include <sys/utsname.h>
#include <ucs/debug/log_def.h>

namespace rebound::ucx {

ucs_status_t report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    ucs_error("rebound: %s", error.what());
    return error.status;
  } catch (const std::bad_alloc&) {
    ucs_error("rebound: out of memory");
    return UCS_ERR_NO_MEMORY;
  } catch (const std::exception& error) {
    ucs_error("rebound: %s", error.what());
  } catch (...) {
    ucs_error("rebound: a callback threw an exception");
  }
  return UCS_ERR_IO_ERROR;
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

}  // namespace rebound::ucx
