#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

// Counts how often each rare branch is taken, so that a test can show that it got there.
namespace rebound::protocol {

class Mark {
 public:
  explicit Mark(const char* name) : name_(name), next_(std::exchange(first, this)) {}

  // Calls visit(name, count) for every mark that is linked in, reached or not.
  template <class Visit>
  static void for_each(Visit visit) {
    for (const Mark* mark = first; mark; mark = mark->next_) {
      visit(mark->name_, mark->count_.load(std::memory_order_relaxed));
    }
  }

  [[gnu::cold]] void count() { count_.fetch_add(1, std::memory_order_relaxed); }

 private:
  static inline const Mark* first = nullptr;

  const char* name_;
  const Mark* next_;
  std::atomic<uint64_t> count_ = 0;
};

template <size_t Size>
struct MarkName {
  constexpr MarkName(const char (&name)[Size]) { std::copy_n(name, Size, text); }

  char text[Size]{};
};

template <MarkName Name>
inline Mark named_mark{Name.text};

template <MarkName Name>
void mark() {
  named_mark<Name>.count();
}

}  // namespace rebound::protocol

namespace rebound {
using protocol::mark;
}
