#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace rebound::cli {

// Exit statuses, as env(1) and timeout(1) use them.
constexpr int kOwnFailure = 125;
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

// A command that could not be started.
class StartError : public std::system_error {
 public:
  StartError(int error, const std::string& program)
      : std::system_error(error, std::generic_category(), "cannot run " + program) {}
};

[[noreturn]] inline void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

inline int exit_status_for(const std::exception& error) {
  const auto* start = dynamic_cast<const StartError*>(&error);
  if (start == nullptr) return kOwnFailure;
  return start->code() == std::errc::no_such_file_or_directory ? kNotFound : kCannotExecute;
}

}  // namespace rebound::cli
