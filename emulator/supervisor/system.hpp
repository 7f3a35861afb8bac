// Small helpers over the operating system.
#pragma once

#include <cerrno>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <system_error>
#include <thread>

#include "nic/sync.hpp"
#include "nic/unique_fd.hpp"

namespace hns_emu {

/// Returns the result of a system call, or throws if it failed.
template <class Result>
Result check(Result result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// A private temporary folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Makes zeroed memory that other processes can open by the name `link`.
UniqueFd publish_memory(const std::filesystem::path& link, size_t size);

/// Starts a thread that asks to run soon after each wake-up, as interrupts and timers should. If
/// it throws, the error is printed and the run is ended.
std::jthread start_thread(std::function<void(const std::stop_token&)> body);

}  // namespace hns_emu
