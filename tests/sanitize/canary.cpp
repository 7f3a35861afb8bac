// Makes one mistake in a child whose output and status nobody reads. scripts/sanitize must notice.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <string_view>
#include <thread>
#include <vector>

namespace {

volatile int number = INT_MAX;
int* volatile pointer = nullptr;

bool err(std::string_view mistake) {
  if (mistake == "overflow") {
    std::vector<int> one(1);
    pointer = one.data();
    number = pointer[1];
  } else if (mistake == "undefined") {
    number = number + 1;
  } else if (mistake == "leak") {
    for (int i = 0; i < 100; ++i) pointer = new int;
  } else if (mistake == "race") {
    const std::jthread other([] { number = 1; });
    usleep(20'000);  // TSan can miss accesses at the very same moment.
    number = 2;
  } else {
    return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  // TSan's start-up leaves an error here. The emulator's first dlsym would free it in mid-report.
  while (dlerror() != nullptr) {
  }
  const pid_t child = fork();
  if (child != 0) return child > 0 && waitpid(child, nullptr, 0) == child ? 0 : 1;
  if (argc == 2 && err(argv[1])) return 0;
  std::fputs("usage: canary overflow|undefined|leak|race\n", stderr);
  return 2;
}
