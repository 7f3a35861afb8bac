#pragma once

#include <optional>
#include <string>

#include "child.hpp"
#include "system.hpp"

namespace scale_bench {

using namespace scale_test;

// One line for perf/compare. A target bounds value / reference, or else the value.
struct Row {
  std::string title;
  std::string unit;
  double value;
  std::optional<double> reference;
  std::string against = "rc_verbs";
  std::optional<double> at_most;
  std::optional<double> at_least;
};
void print(const Row& row);

// Runs `measure` in a new process, so that no measurement inherits another's threads or memory.
template <class Measure>
auto in_child(Measure measure) {
  const Shared<decltype(measure())> result;
  Child child([&] {
    alarm(300);
    *result = measure();
    _exit(0);
  });
  expect(child.wait() == 0, "a measurement failed");
  return *result;
}

inline double seconds(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

double median(std::vector<double> values);

// pairs.cpp: two processes, with a core each.
void scatter();
void absent_target();
void background();

// crowds.cpp: one process with many peers.
void growth(int rounds);
void idle_peers();

}  // namespace scale_bench
