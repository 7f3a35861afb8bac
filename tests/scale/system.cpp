#include "system.hpp"

#include <malloc.h>
#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

namespace scale_test {
namespace {

// The word after `name` in a status file of /proc.
std::string status_field(const std::filesystem::path& folder, const std::string& name) {
  std::ifstream status(folder / "status");
  std::string word;
  while (status >> word && word != name) {
  }
  status >> word;
  return status ? word : "";
}

}  // namespace

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

Owned<void*> shared_pages(size_t length) {
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  expect(pages != MAP_FAILED, "no shared memory");
  return {pages, [length](void* mapped) { munmap(mapped, length); }};
}

void await(const std::function<bool()>& done) {
  for (const auto deadline = Clock::now() + 2min; !done(); std::this_thread::sleep_for(1ms)) {
    expect(Clock::now() < deadline, "it hangs");
  }
}

int64_t footprint() {
  const int64_t mapped = 1024 * std::stoll(status_field("/proc/self", "VmData:"));
  return mapped - static_cast<int64_t>(mallinfo2().fordblks);
}

Effort background_effort(pid_t process) {
  const std::filesystem::path tasks = "/proc/" + std::to_string(process) + "/task";
  for (const auto& task : std::filesystem::directory_iterator(tasks)) {
    if (status_field(task, "Name:") != "rebound") continue;
    int64_t running = 0;
    expect(static_cast<bool>(std::ifstream(task.path() / "schedstat") >> running), "no schedstat");
    return {std::chrono::nanoseconds(running),
            std::stoll(status_field(task, "voluntary_ctxt_switches:")) +
                std::stoll(status_field(task, "nonvoluntary_ctxt_switches:")),
            status_field(task, "State:") == "S"};
  }
  throw std::runtime_error("there is no background thread");
}

}  // namespace scale_test
