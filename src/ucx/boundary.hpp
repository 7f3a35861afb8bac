#pragma once

#include <uct/api/uct.h>

#include <stdexcept>
#include <string>
#include <type_traits>

namespace rebound::ucx {

struct Error : std::runtime_error {
  Error(ucs_status_t code, const std::string& message) : runtime_error(message), status(code) {}

  ucs_status_t status;
};

// Logs the exception that is being handled, and gives its status.
[[gnu::cold]] ucs_status_t report_exception() noexcept;

// Runs `body` for a caller in C.
template <class Body>
auto guarded(Body body) noexcept {
  using Result = decltype(body());
  try {
    return body();
  } catch (...) {
    const ucs_status_t status = report_exception();
    if constexpr (std::is_signed_v<Result> || std::is_enum_v<Result>) {
      return static_cast<Result>(status);
    } else {
      return Result();
    }
  }
}

inline void complete(uct_completion_t& completion, ucs_status_t status) {
  uct_completion_update_status(&completion, status);
  if (--completion.count == 0) completion.func(&completion);
}

std::string host_name();

}  // namespace rebound::ucx
