// `rebound pause` and `rebound resume`, as an operator runs them.
#include "../faults/rows.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "protocol/command.hpp"
#include "recovery/desk.hpp"

namespace fault_test {
namespace {

namespace command = rebound::protocol::command;
using command::Words;

// The rebound command, running.
class Command {
 public:
  explicit Command(Words words, const char* program = "rebound")
      : child_([&] {
          require(getenv("IN_OWN_HOST") != nullptr, "this row would pause unrelated processes");
          fcntl(output_.get(), F_SETFL, O_APPEND);
          dup2(output_.get(), STDOUT_FILENO);
          dup2(output_.get(), STDERR_FILENO);
          words.insert(words.begin(), program);
          std::vector<char*> argv(words.size() + 1);
          std::ranges::transform(words, argv.begin(), [](auto& word) { return word.data(); });
          execvp(argv[0], argv.data());
        }) {}

  void interrupt() const { child_.signal(SIGINT); }
  bool says(const std::string& text) const { return output().find(text) != std::string::npos; }
  void await_text(const std::string& text) const {
    sleep_until({}, [&] { return says(text); });
  }
  void require_end(int status, const Words& texts) {
    const int actual = child_.wait();
    require(actual == status, "status " + std::to_string(actual) + " after:\n" + output());
    for (const auto& text : texts) require(says(text), "no '" + text + "' in:\n" + output());
  }

 private:
  std::string output() const { return contents(output_); }

  const Fd output_ = checked(memfd_create("output", MFD_CLOEXEC), "memfd_create");
  Child child_;
};

std::string processes(int count) {
  return std::to_string(count) + (count == 1 ? " process\n" : " processes\n");
}

void pause(int count, const std::string& device = "hns_0") {
  Command({"pause", device}).require_end(0, {device + " is closed in " + processes(count)});
}

void resume(int count, const std::string& device = "hns_0") {
  Command({"resume", device}).require_end(0, {device + " is resumed in " + processes(count)});
}

// Of a job's two ranks, those on hns_0.
int users() {
  return devices().size() == 1 ? 2 : 1;
}

hns_emu::Usage holdings(Process& process) {
  return process.ask([](Rank&) { return hns_emu::usage(); });
}

// A context stands for the device's descriptors.
void require_closed(Job& job) {
  for (const int rank : job.ranks()) {
    require(device_of(rank) != "hns_0" || holdings(job[rank]) == hns_emu::Usage{},
            "a process holds something of the paused device");
  }
}

void await_open(Job& job) {
  job.await("the device to be opened", [&] { return holdings(job[0]).domains > 0; });
}

void let_flow(Job& job) {
  job.ask_all([](Rank& rank) { rank.flowing = true; });
}

// Each rank has work that it cannot finish.
void await_stall(Job& job) {
  for (const int rank : job.ranks()) {
    job.await("work to pile up", [&] {
      return job[rank].ask([](Rank& self) { return !self.mixes.at(1 - self.index).step(); });
    });
  }
}

// For a row that is not about traffic: the rank that it has troubled can still carry some.
void require_traffic(Job& job) {
  job.connect();
  job.flow();
  job.end();
}

// The pause outlasts the time-out. As it begins, one job is busy, one is idle, one has yet to make
// its link, and one has yet to open the device.
void one_nic(int count) {
  const auto timeout = shorten_timeout();
  std::array<Job, 4> jobs;
  auto& [busy, idle, unlinked, late] = jobs;
  late.open();
  late.ask_all([](Rank& rank) { rank.close(); });
  unlinked.open();
  idle.start();
  idle.settle();
  busy.start();

  pause(3 * users());
  late.open();
  for (Job& job : jobs) {
    require_closed(job);
    job.connect();
    let_flow(job);
    await_stall(job);
  }
  std::this_thread::sleep_for(timeout + 500ms);
  for (Job& job : jobs) {
    require_closed(job);
    for (const int rank : {0, 1}) require(job.status(rank).resumed == 0, "it did not last");
  }
  resume(4 * users());
  for (Job& job : jobs) job.await_traffic();
  for (Job* job : {&idle, &unlinked, &late}) job->end();

  for (int round = 0; round < count || busy.status(0).replayed + busy.status(1).replayed == 0;
       ++round) {
    require(round < 20 * count, "a pause hardly ever catches work");
    pause(users());
    require_closed(busy);
    resume(users());
    busy.await_traffic();
  }
  busy.end();
}

void second_nic(int count) {
  set("FAILBACK_DELAY", "20ms");
  Job job;
  job.start();
  for (int round = 0; round < count; ++round) {
    const int moved = job.status(0).moved;
    pause(users());
    job.await_traffic();
    require(job.status(0).moved > moved, "the traffic has not moved");
    require(holdings(job[0]).domains == 1, "the paused device is open");
    if (round == 0) {
      const int paused = job.status(0).paused;
      strike("reset", "hns_0", 30);
      await_calm();
      job.await_traffic();
      require(job.status(0).paused == paused, "a reset of the paused device was felt");

      pause(2, "hns_1");
      require_closed(job);
      await_stall(job);
      resume(2, "hns_1");
      job.await_traffic();
    }
    resume(users());
    job.await_return(0);
  }
  job.end();
}

// The device and its addresses are away for longer than the time-out. It comes back under another
// name, and the second time not at all.
void reload(int) {
  const auto timeout = shorten_timeout();
  Job job;
  job.start();
  pause(users());
  strike("rename", "hns_0", kHeld);
  std::this_thread::sleep_for(timeout + 500ms);
  release();
  require(!std::filesystem::exists("/sys/class/infiniband/hns_0"), "the device kept its name");
  require_closed(job);
  resume(users());
  job.await_traffic();

  job.foresee_failure();
  pause(users(), "hns_2");
  strike("gone", "hns_0", 30);
  job.await("the device to go",
            [] { return !std::filesystem::exists("/sys/class/infiniband/hns_2"); });
  const auto start = Clock::now();
  Command({"resume", "hns_2"}).require_end(0, {"hns_2 is resumed", "hns_2 is not back yet"});
  job.await_failure(0, 1);
  require(Clock::now() - start >= timeout / 2, "it failed long before the time-out");
  job.await_failure(1, 0);
  job.end();
}

// The device cannot be closed until the NIC has stopped. Later rounds meet one stage after another.
void in_reset(int count) {
  Job job;
  job.start();
  hold_in_reset("hns_0");
  job.await("the reset", [&] { return job.status(0).paused > 0; });
  Command overruled({"pause", "hns_0"});
  overruled.await_text("waiting for process " + std::to_string(job[0].pid()));
  resume(users());
  overruled.require_end(1, {"it was resumed meanwhile", "hns_0 may still be open"});
  release();

  for (int round = 0; round < count; ++round) {
    job.await_traffic();
    strike("reset", "hns_0", 60);
    std::this_thread::sleep_for(round * 13ms % 80);
    pause(users());
    require_closed(job);
    await_calm();
    require_closed(job);
    resume(users());
  }
  job.await_traffic();
  job.end();
}

// A process that owes nothing leaves at once. One with messages to deliver waits for the resume.
void exits(int) {
  Job done;
  Job owing;
  for (Job* job : {&done, &owing}) {
    job->start();
    job->settle();
  }
  pause(4);
  done[0].close();
  done[1].post([](Rank&) { std::exit(0); });
  require(done[1].wait() == 0, "a paused process cannot exit");

  const Lane& lane = owing.lanes()[0][1];
  owing[0].ask([](Rank& rank) { rank.mixes.at(1).flood(); });
  owing[0].post([](Rank&) { std::exit(0); });
  pause(2);
  require(lane.accepted > lane.received, "no message is owed");
  resume(2);
  require(owing[0].wait() == 0, "the rank failed as it left");
  owing.await("the last message", [&] { return lane.received >= lane.accepted; });
  require(lane.received == lane.accepted && !lane.wrong_message, "the last messages are wrong");
  owing[1].close();
}

// Not within a verb, where it would hold the emulator up: a reply shows that its thread is idle.
void stop(Job& job) {
  Command({"resume", "hns_0"}).require_end(0, {"was not paused"});
  job[0].signal(SIGSTOP);
  job.await("the process to stop", [&] { return job[0].has_stopped(); });
}

void command_line(int) {
  Command({"pause", "hns_0"}).require_end(0, {"no Rebound process is running on this host"});
  Command({"pause", "hsn_0"})
      .require_end(125, {"no RDMA device hsn_0; this host has hns_0, hns_1"});
  Job job;
  job.open();
  for (const char* verb : {"pause", "resume"}) {
    Command({verb, "hns0"}).require_end(125, {"no RDMA device hns0"});
    Command({verb, "hns_1"}).require_end(0, {"no Rebound process uses hns_1"});
  }
  Command({"pause", "hns_0:1"}).require_end(0, {"hns_0 is closed in 2"});
  pause(2);
  resume(2);
  Command({"resume", "hns_0"}).require_end(0, {"hns_0 was not paused in 2"});
  await_open(job);

  // Once it continues, a stopped process obeys in order.
  const std::string stopped = "process " + std::to_string(job[0].pid()) + " (fault-row, stopped)";
  stop(job);
  Command({"resume", "--timeout", "0.05", "hns_0"}).require_end(1, {stopped, "timed out"});
  Command interrupted({"pause", "hns_0"});
  job.await("the other rank", [&] { return holdings(job[1]).contexts == 0; });
  interrupted.interrupt();
  interrupted.require_end(128 + SIGINT,
                          {stopped, "hns_0 may still be open", "rebound resume hns_0"});
  job[0].signal(SIGCONT);
  job.await("it to obey", [&] { return holdings(job[0]).contexts == 0; });
  resume(2);

  // While the command waits, one process starts and one is killed.
  Job doomed(1);
  Job newcomer(1);
  doomed.open();
  stop(doomed);
  Command patient({"pause", "hns_0"});
  patient.await_text("waiting for");
  require(patient.says(std::to_string(doomed[0].pid()) + " (fault-row, stopped)"), "it is unnamed");
  newcomer.open();
  doomed[0].kill();
  patient.require_end(0, {"hns_0 is closed in 3"});
  require_closed(newcomer);
  resume(3);
  newcomer.end();
  require_traffic(job);
}

Fd call(const Process& process) {
  const std::string prefix =
      '@' + std::string(command::kNamePrefix) + std::to_string(process.pid()) + '-';
  std::ifstream table("/proc/net/unix");
  std::string name;
  while (table >> name && !name.starts_with(prefix)) {
  }
  const command::Address address(name.substr(1));
  Fd fd = checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket");
  require(connect(fd.get(), address.get(), address.size()) == 0, "the process takes no calls");
  return fd;
}

// Empty if the process hangs up.
Words reply_on(const Fd& fd) {
  std::array<char, 256> packet{};
  pollfd ready{fd.get(), POLLIN};
  require(poll(&ready, 1, 120'000) == 1, "the process does not reply");
  ssize_t got = recv(fd.get(), packet.data(), packet.size(), 0);
  if (got < 0) got = recv(fd.get(), packet.data(), packet.size(), 0);  // Past ECONNRESET.
  return command::unpack({packet.data(), static_cast<size_t>(std::max<ssize_t>(got, 0))});
}

Fd call(const Process& process, const std::string& packet) {
  Fd fd = call(process);
  ::send(fd.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
  return fd;
}

void callers(int) {
  using namespace std::string_literals;
  Job job;
  job.open();
  const std::string request = command::pack({"pause", "hns_0"});
  for (const std::string& packet :
       {"pause hns_0"s, request.substr(0, request.size() - 1), "rebound-2\0pause\0hns_0\0"s,
        command::pack({}), command::pack({"pause"}), command::pack({"eject", "hns_0"}),
        request + std::string(command::kMaxRequest, '\0')}) {
    require(reply_on(call(job[0], packet)) == Words{"unsupported"}, "a bad request is taken");
  }
  require(holdings(job[0]).domains == 1, "a bad request has had an effect");
  require(reply_on(call(job[0], command::pack({"resume", "hns_0", "a later release's word"}))) ==
              Words{"not-paused"},
          "a request cannot be extended");

  std::deque<Fd> silent;
  while (silent.size() < 100) silent.push_back(call(job[0]));
  for (; silent.size() > rebound::recovery::Desk::kMaxCallers; silent.pop_front()) {
    require(reply_on(silent.front()).empty(), "a silent caller got a reply");
  }
  pause(2);
  resume(2);
  await_open(job);

  // A call that finds no descriptor free is taken later.
  const auto allow = [&](rlim_t count) {
    return job[0].ask([=](Rank&) { return set_limit(RLIMIT_NOFILE, count); });
  };
  const rlim_t plenty = allow(3);
  const Fd waiting = call(job[0], command::pack({"resume", "hns_0"}));
  pollfd replied{waiting.get(), POLLIN};
  require(poll(&replied, 1, 50) == 0, "the process had a descriptor after all");
  allow(plenty);
  require(reply_on(waiting) == Words{"not-paused"}, "the call was dropped");
  require_traffic(job);
}

void stranger(int) {
  Job job;
  job.open();
  Child other([&] {
    require(setuid(60001) == 0, "only root can play another user");
    const Fd fd = call(job[0], command::pack({"pause", "hns_0"}));
    _exit(reply_on(fd) == Words{"refused"} ? 0 : 1);
  });
  require(other.wait() == 0, "another user is not refused");
  require_traffic(job);
}

void crowd(int count) {
  Job job;
  std::deque<Process> others;
  for (int i = 2; i < count; ++i) others.emplace_back(0, 1, job.lanes(), devices_of(0));
  for (Process& other : others) other.ask([](Rank& rank) { rank.open(true); });
  job.start();
  const auto start = Clock::now();
  pause(count);
  std::printf("%d processes paused in %ld ms\n", count, (Clock::now() - start) / 1ms);
  for (Process& other : others) require(holdings(other) == hns_emu::Usage{}, "one was missed");
  const std::string too_few = "--nofile=" + std::to_string(8 + count / 4);
  Command({too_few, "rebound", "resume", "hns_0"}, "prlimit")
      .require_end(0, {"is resumed in " + processes(count)});
  job.await_traffic();
  job.end();
}

// For scripts that do the pausing.
void from_outside(int) {
  Job job;
  job.start();
  std::ofstream("flowing").close();
  job.await("the file 'end'", [] { return std::filesystem::exists("end"); });
  job.await_traffic();
  require(job.status(0).resumed > 0, "nothing was paused");
  job.end();
}

}  // namespace

Rows maintenance_rows() {
  return {{"pause-one-nic", 3, one_nic}, {"pause-second-nic", 2, second_nic},
          {"pause-reload", 1, reload},   {"pause-in-reset", 6, in_reset},
          {"pause-exit", 1, exits},      {"pause-command", 1, command_line},
          {"pause-callers", 1, callers}, {"pause-by-stranger", 1, stranger},
          {"pause-crowd", 20, crowd},    {"pause-from-outside", 1, from_outside}};
}

}  // namespace fault_test
