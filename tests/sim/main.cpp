#include <malloc.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <deque>
#include <map>
#include <optional>
#include <string_view>

#include "run.hpp"
#include "scale.hpp"
#include "world.hpp"

namespace {

using rebound::protocol::Mark;
using Counts = std::map<std::string, uint64_t>;

constexpr const char* kUsage =
    "usage: simulator --seeds FROM[..TO] [--trace] [--marks] [--keep-going]\n"
    "       simulator --peers COUNT | --full-host COUNT\n"
    "  --trace       print all that happens\n"
    "  --marks       print how often each rare branch was taken, and fail if one never was\n"
    "  --keep-going  list every seed that fails, without its trace\n"
    "  --peers       one interface has COUNT peers, from 100 to 50000, and then a reset\n"
    "  --full-host   so has each of a host's 128 ranks, from 20 to 1000\n";
constexpr size_t kLinesShown = 150;

struct Arguments {
  uint64_t from = 0;
  uint64_t to = 0;
  bool trace = false;
  bool marks = false;
  bool keep_going = false;
};

const char* program = "";
volatile uint64_t running_seed = 0;

bool parse_number(std::string_view text, uint64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

std::optional<Arguments> parse(int count, char** words) {
  Arguments arguments;
  bool has_seeds = false;
  for (int i = 1; i < count; ++i) {
    const std::string_view word = words[i];
    if (word == "--seeds" && i + 1 < count) {
      const std::string_view range = words[++i];
      const size_t dots = range.find("..");
      has_seeds = parse_number(range.substr(0, dots), arguments.from) &&
                  parse_number(dots == range.npos ? range : range.substr(dots + 2), arguments.to) &&
                  arguments.from <= arguments.to && arguments.to != UINT64_MAX;
    } else if (word == "--trace") {
      arguments.trace = true;
    } else if (word == "--marks") {
      arguments.marks = true;
    } else if (word == "--keep-going") {
      arguments.keep_going = true;
    } else {
      return std::nullopt;
    }
  }
  return has_seeds ? std::optional(arguments) : std::nullopt;
}

// Empty if the words ask for something else.
std::optional<std::string> run_at_scale(std::string_view option, std::string_view number) {
  uint64_t peers = 0;
  if (!parse_number(number, peers)) return std::nullopt;
  if (option == "--peers" && peers >= 100 && peers <= 50000) return sim::simulate_hub(peers);
  if (option == "--full-host" && peers >= 20 && peers <= 1000)
    return sim::simulate_full_host(peers);
  return std::nullopt;
}

Counts count_marks() {
  Counts counts;
  Mark::for_each([&](const char* name, uint64_t count) { counts[name] += count; });
  return counts;
}

// Puts the product's marks into the trace too.
std::string run_traced(uint64_t seed, const sim::Scheduler::Tracer& show) {
  std::map<const char*, uint64_t> known;
  Mark::for_each([&](const char* name, uint64_t count) { known[name] = count; });
  return sim::simulate(seed, [&](const std::string& line) {
    Mark::for_each([&](const char* name, uint64_t count) {
      if (std::exchange(known[name], count) == count || std::string_view(name).starts_with("sim:"))
        return;
      show(sim::format("%24s(%s)", "", name));
    });
    show(line);
  });
}

void print_repeat(uint64_t seed) {
  std::printf("repeat with: %s --seeds %lu --trace\n", program, seed);
}

void explain(uint64_t seed, const std::string& violation) {
  std::deque<std::string> lines;
  const std::string again = run_traced(seed, [&](const std::string& line) {
    if (lines.size() == kLinesShown) lines.pop_front();
    lines.push_back(line);
  });
  for (const std::string& line : lines) std::puts(line.c_str());
  if (again != violation) std::puts("The run above differs from the first: memory is corrupt.");
}

// The process is lost anyway, so it may use stdio.
// NOLINTBEGIN(bugprone-signal-handler)
void on_crash(int signal) {
  std::signal(signal, SIG_DFL);
  std::printf("seed %lu: crash, by signal %d\n", running_seed, signal);
  print_repeat(running_seed);
  std::fflush(stdout);
  std::raise(signal);
}
// NOLINTEND(bugprone-signal-handler)

bool report_marks() {
  size_t missed = 0;
  for (const auto& [name, count] : count_marks()) {
    std::printf("%12lu  %s\n", count, name.c_str());
    missed += count == 0;
  }
  if (missed != 0) std::printf("%zu rare branches were never taken\n", missed);
  return missed == 0;
}

}  // namespace

int main(int count, char** words) {
  sim::Run::prepare();
  if (const auto violation = count == 3 ? run_at_scale(words[1], words[2]) : std::nullopt) {
    if (!violation->empty()) std::printf("violation: %s\n", violation->c_str());
    return violation->empty() ? 0 : 1;
  }
  const std::optional<Arguments> arguments = parse(count, words);
  if (!arguments) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  program = words[0];
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
    // A sanitizer's own handler says more.
    if (const auto old = std::signal(signal, on_crash); old != SIG_DFL) std::signal(signal, old);
  }
  // Each run reuses the pages of the one before.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);

  uint64_t failures = 0;
  for (uint64_t seed = arguments->from; seed <= arguments->to; ++seed) {
    running_seed = seed;
    if (arguments->trace) std::printf("seed %lu\n", seed);
    const std::string violation =
        arguments->trace
            ? run_traced(seed, [](const std::string& line) { std::puts(line.c_str()); })
            : sim::simulate(seed, nullptr);
    if (violation.empty()) continue;
    if (!arguments->trace && !arguments->keep_going) explain(seed, violation);
    std::printf("seed %lu: %s\n", seed, violation.c_str());
    std::fflush(stdout);
    ++failures;
    if (arguments->keep_going) continue;
    print_repeat(seed);
    return 1;
  }
  const bool reached = !arguments->marks || report_marks();
  std::printf("%lu runs, %lu violations\n", arguments->to - arguments->from + 1, failures);
  return failures == 0 && reached ? 0 : 1;
}
