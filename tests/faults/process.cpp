#include "process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace fault_test {
namespace {

// Longer than the rank's own patience, so that it can say what hangs.
constexpr int kPatienceMs = 150'000;

}  // namespace

Fd checked(int fd, const std::string& call) {
  require(fd >= 0, call + ": " + std::strerror(errno));
  return Fd(fd);
}

std::string contents(const Fd& file) {
  struct stat status {};
  fstat(file.get(), &status);
  std::string text(status.st_size, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

std::array<Fd, 2> socket_pair() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  return {checked(ends[0], "socketpair"), Fd(ends[1])};
}

Owned<void*> map_shared(size_t length) {
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "mmap failed");
  return {pages, [length](void* mapped) { munmap(mapped, length); }};
}

Devices::Devices(const std::string& word) : home(word.substr(0, word.find_first_of("+,"))) {
  if (home == word) return;
  spare = word.substr(home.size() + 1);
  stands_by = word[home.size()] == '+';
}

void Devices::set_environment() const {
  const std::string allowed = home + (spare.empty() || stands_by ? "" : ":1," + spare) + ":1";
  setenv("UCX_NET_DEVICES", allowed.c_str(), 1);
  if (stands_by) setenv("UCX_REBOUND_STANDBY_DEVICES", spare.c_str(), 1);
}

Process::Process(int index, int size, Lanes& lanes, const Devices& devices)
    : name_("rank " + std::to_string(index)),
      output_(checked(memfd_create("output", MFD_CLOEXEC), "memfd_create")),
      orders_(socket_pair()),
      child_([&] {
        fcntl(output_.get(), F_SETFL, O_APPEND);
        dup2(output_.get(), STDOUT_FILENO);
        dup2(output_.get(), STDERR_FILENO);
        devices.set_environment();
        outages().printed = true;
        // Not destroyed by an exception: closing could wait out the very fault that it is about.
        static Rank& rank = *new Rank(index, size, lanes);
        rank.serve(orders_[1].get());
      }) {
  orders_[1] = Fd();
}

Process::~Process() {
  if (std::uncaught_exceptions() == 0) return;
  const std::string text = output();
  const size_t start = text.size() > 2500 ? text.rfind('\n', text.size() - 2500) + 1 : 0;
  std::fprintf(stderr, "--- %s:\n%s", name_.c_str(), text.c_str() + start);
}

void Process::send_order(const Order& order) const {
  require(send(orders_[0].get(), &order, sizeof order, MSG_NOSIGNAL) > 0, name_ + " has ended");
}

Order Process::collect() {
  pollfd answered{orders_[0].get(), POLLIN};
  require(poll(&answered, 1, kPatienceMs) == 1, name_ + " hangs");
  Order answer{};
  require(recv(answered.fd, &answer, sizeof answer, 0) > 0, name_ + " has ended");
  return answer;
}

bool Process::has_stopped() const {
  siginfo_t change{};
  return waitid(P_PID, pid(), &change, WSTOPPED | WNOHANG) == 0 && change.si_pid != 0;
}

bool Process::has_ended() const {
  pollfd hung_up{orders_[0].get(), 0};
  return poll(&hung_up, 1, 0) == 1;
}

int Process::wait() {
  pollfd hung_up{orders_[0].get(), 0};
  require(poll(&hung_up, 1, kPatienceMs) == 1, name_ + " does not end");
  return child_.wait();
}

void Process::kill() {
  signal(SIGKILL);
  child_.wait();
}

void Process::close() {
  post([](Rank& rank) {
    rank.close();
    std::exit(0);
  });
  require(wait() == 0, name_ + " failed as it closed");
}

std::vector<std::string> Process::lines_with(const std::string& text) const {
  const std::string all = output();
  std::vector<std::string> lines;
  for (size_t begin = 0, end = 0; (end = all.find('\n', begin)) != all.npos; begin = end + 1) {
    std::string line = all.substr(begin, end - begin);
    if (line.find(text) != line.npos) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace fault_test
