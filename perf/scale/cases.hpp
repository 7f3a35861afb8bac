#pragma once

#include <optional>
#include <string>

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
double in_child(const std::function<double()>& measure);

inline double seconds(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

double median(std::vector<double> values);

// pairs.cpp: two processes, with a core each.
void scatter();
void absent_target();
void background();

}  // namespace scale_bench
