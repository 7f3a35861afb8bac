#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>
#include <string_view>

namespace cases {

// Ends the process at once, from any thread: unwinding would linger on work that cannot finish.
[[noreturn]] inline void fail(std::string_view why, const char* file = __builtin_FILE(),
                              int line = __builtin_LINE()) {
  std::fflush(stdout);
  std::fprintf(stderr, "%s:%d: %s\n", file, line, std::string(why).c_str());
  _exit(1);
}

inline void require(bool holds, std::string_view claim, const char* file = __builtin_FILE(),
                    int line = __builtin_LINE()) {
  if (!holds) fail("it is not true that " + std::string(claim), file, line);
}

}  // namespace cases
