#pragma once

#include <string_view>

namespace cases {

// Ends the process at once, from any thread: unwinding would linger on work that cannot finish.
[[noreturn]] void fail(std::string_view why, const char* file = __builtin_FILE(),
                       int line = __builtin_LINE());
void require(bool holds, std::string_view claim, const char* file = __builtin_FILE(),
             int line = __builtin_LINE());

}  // namespace cases
