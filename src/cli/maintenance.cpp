#include "cli/maintenance.hpp"

#include <fmt/core.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>

#include "cli/error.hpp"
#include "cli/round.hpp"

namespace rebound::cli {
namespace {

namespace command = protocol::command;
using namespace std::chrono_literals;
using Answers = std::vector<Round::Answer>;

constexpr int kIncomplete = 1;

// A port stands for its device.
std::string device_in(const std::string& argument) {
  constexpr size_t kLongestName = 63;
  const size_t colon = argument.find_last_not_of("0123456789");
  const bool is_port = colon < argument.size() - 1 && argument[colon] == ':';
  std::string device = is_port ? argument.substr(0, colon) : argument;
  if (device.empty() || device.size() > kLongestName || device != printable(device) ||
      device.find_first_of(" ,/") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("'{}' is not the name of one device, such as hns_0", printable(argument)));
  }
  return device;
}

// A device that no process knows may still be idle, or hidden from their containers.
void require_listed(const std::string& device) {
  std::error_code none;
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband", none)) {
    names.insert(entry.path().filename());
  }
  if (names.contains(device)) return;
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  throw std::runtime_error(fmt::format("there is no RDMA device {}; this host has {}", device,
                                       list.empty() ? "none" : list));
}

// Can be read once the user has given up.
Descriptor hold_interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Descriptor interrupt(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!interrupt) throw_errno("signalfd");
  return interrupt;
}

int take_signal(const Descriptor& interrupt) {
  signalfd_siginfo info{};
  return read(interrupt.get(), &info, sizeof info) > 0 ? static_cast<int>(info.ssi_signo) : 0;
}

std::string processes(size_t count) {
  return fmt::format("{} process{}", count, count == 1 ? "" : "es");
}

// An empty outcome counts those that have not replied.
size_t count(const Answers& answers, std::string_view outcome) {
  return std::ranges::count_if(answers, [&](const Round::Answer& answer) {
    return outcome == (answer.reply.empty() ? "" : answer.reply[0]);
  });
}

// Empty if the process has complied.
std::string trouble(const Round::Answer& answer) {
  if (answer.reply.empty()) return answer.obstacle.empty() ? "no reply yet" : answer.obstacle;
  const std::string& outcome = answer.reply[0];
  for (const char* fine : {command::kClosed, command::kUnused, command::kResumed, command::kAwaited,
                           command::kNotPaused, command::kNoSuchDevice}) {
    if (outcome == fine) return "";
  }
  if (outcome == command::kOverruled) return "it was resumed meanwhile";
  if (outcome == command::kRefused) return "it refuses this user";
  if (outcome == command::kFailed && answer.reply.size() > 1) return printable(answer.reply[1]);
  return "it runs another release of Rebound";
}

void tell_of_waiting(const Answers& answers) {
  constexpr size_t kMostNamed = 5;
  std::string names;
  size_t awaited = 0;
  for (const Round::Answer& answer : answers) {
    if (!answer.reply.empty() || ++awaited > kMostNamed) continue;
    names += (names.empty() ? "" : ", ") + describe_process(answer.pid);
    if (!answer.obstacle.empty()) names += ": " + answer.obstacle;
  }
  if (awaited > kMostNamed) names += fmt::format(" and {} more", awaited - kMostNamed);
  if (awaited > 0) fmt::print(stderr, "rebound: waiting for {}\n", names);
}

// False if it gave up.
bool await_replies(Round& round, std::optional<double> timeout, const Descriptor& interrupt) {
  using Clock = Round::Clock;
  const auto deadline = timeout ? Clock::now() + std::chrono::round<Clock::duration>(*timeout * 1s)
                                : Clock::time_point::max();
  for (Clock::duration quiet = 1s;; quiet = 10s) {
    const auto until = std::min(deadline, Clock::now() + quiet);
    if (round.run_until(until, interrupt.get())) return true;
    if (until == deadline || Clock::now() < until) return false;
    tell_of_waiting(round.answers());
  }
}

void summarize(const std::string& device, const Answers& answers, bool whole) {
  const size_t closed = count(answers, command::kClosed);
  const size_t awaited = count(answers, command::kAwaited);
  const size_t resumed = count(answers, command::kResumed) + awaited;
  const size_t running = count(answers, command::kNotPaused);
  if (closed > 0) fmt::print("{} is closed in {}\n", device, processes(closed));
  if (resumed > 0) fmt::print("{} is resumed in {}\n", device, processes(resumed));
  if (running > 0) fmt::print("{} was not paused in {}\n", device, processes(running));
  if (whole && closed + resumed + running == 0) {
    fmt::print("no Rebound process{} {} on this host\n", geteuid() == 0 ? "" : " of yours",
               answers.empty() ? "is running" : "uses " + device);
  }
  std::fflush(stdout);
  if (awaited > 0) {
    fmt::print(stderr, "rebound: {} is not back yet; waiting for it counts towards the time-out\n",
               device);
  }
}

}  // namespace

int maintain(const MaintenanceOptions& options) {
  const std::string device = device_in(options.device);
  const Descriptor interrupt = hold_interrupts();
  Round round({options.verb, device});
  const bool ended = await_replies(round, options.timeout, interrupt);
  const Answers answers = round.answers();
  if (ended && count(answers, command::kNoSuchDevice) == answers.size()) require_listed(device);

  const size_t failures =
      std::ranges::count_if(answers, [](const auto& answer) { return !trouble(answer).empty(); });
  summarize(device, answers, ended && failures == 0);
  if (ended && failures == 0) return 0;

  for (const Round::Answer& answer : answers) {
    const std::string text = trouble(answer);
    if (!text.empty()) fmt::print(stderr, "rebound: {}: {}\n", describe_process(answer.pid), text);
  }
  const int signal = take_signal(interrupt);
  const bool pausing = options.verb == command::kPause;
  const char* giving_up = signal != 0 ? "interrupted: " : "timed out: ";
  fmt::print(stderr, "rebound: {}{} may still be {} in {}\n", ended ? "" : giving_up, device,
             pausing ? "open" : "paused", processes(failures));
  if (!ended) fmt::print(stderr, "rebound: a process that was asked obeys as soon as it can\n");
  if (pausing) fmt::print(stderr, "rebound: 'rebound resume {}' ends the pause\n", device);
  return signal != 0 ? 128 + signal : kIncomplete;
}

}  // namespace rebound::cli
