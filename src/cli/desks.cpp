#include "cli/desks.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "cli/error.hpp"
#include "protocol/command.hpp"

namespace rebound::cli {
namespace {

namespace command = protocol::command;

constexpr char kOwnNetwork[] = "/proc/self/ns/net";

// Zero unless the text begins with one.
pid_t number_in(const std::string& text) {
  pid_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// The columns are: Num RefCount Protocol Flags Type St Inode Path. False if the process has gone.
bool read_desks(const std::filesystem::path& process, const std::string& network, ino_t id,
                std::vector<Desk>& desks) {
  constexpr std::string_view kListening = "00010000";
  const std::string prefix = '@' + std::string(command::kNamePrefix);
  std::ifstream table(process / "net/unix");
  if (!table) return false;
  for (std::string line; std::getline(table, line);) {
    std::string skipped, flags, path;
    std::istringstream(line) >> skipped >> skipped >> skipped >> flags >> skipped >> skipped >>
        skipped >> path;
    if (flags != kListening || !path.starts_with(prefix)) continue;
    // A container's own process ids would mean nothing here.
    const pid_t pid =
        number_in(network.empty() ? path.substr(prefix.size()) : process.filename().string());
    if (pid > 0) desks.push_back({path.substr(1), pid, network, id});
  }
  return true;
}

// Zero if the process has gone, or is not this user's to look at.
ino_t identity(const std::string& network) {
  struct stat status {};
  return stat(network.c_str(), &status) == 0 ? status.st_ino : 0;
}

// A socket stays in the network namespace where it was made.
Descriptor socket_in(const std::string& network) {
  const auto enter = [](const Descriptor& file) {
    if (!file || setns(file.get(), CLONE_NEWNET) != 0) {
      throw_errno("cannot enter its network namespace");
    }
  };
  const Descriptor home(network.empty() ? -1 : open(kOwnNetwork, O_RDONLY | O_CLOEXEC));
  if (!network.empty()) enter(Descriptor(open(network.c_str(), O_RDONLY | O_CLOEXEC)));
  Descriptor made(socket(AF_UNIX, command::kSocketType, 0));
  const int error = errno;
  if (!network.empty()) enter(home);
  if (!made) throw std::system_error(error, std::generic_category(), "socket");
  return made;
}

}  // namespace

std::vector<Desk> find_desks() {
  std::vector<Desk> desks;
  if (!read_desks("/proc/self", "", 0, desks)) throw_errno("cannot read /proc/self/net/unix");
  std::set<ino_t> seen{0, identity(kOwnNetwork)};
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    if (number_in(entry.path().filename()) == 0) continue;
    const std::string network = entry.path() / "ns/net";
    const ino_t id = identity(network);
    if (!seen.contains(id) && read_desks(entry.path(), network, id, desks)) seen.insert(id);
  }
  return desks;
}

Descriptor dial(const Desk& desk, std::optional<uid_t> user) {
  Descriptor socket = socket_in(desk.network);
  const command::Address address(desk.name);
  const uid_t self = geteuid();
  if (user && seteuid(*user) != 0) throw_errno("cannot act as its owner");
  const int error = connect(socket.get(), address.get(), address.size()) == 0 ? 0 : errno;
  if (user && seteuid(self) != 0) throw std::runtime_error("cannot become root again");
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot call it");
  return socket;
}

// The file begins "PID (NAME) STATE", and the name may hold any character.
std::string describe_process(pid_t pid) {
  std::string text;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), text, '\0');
  const size_t begin = text.find('(') + 1;
  const size_t end = text.rfind(") ");
  if (end == std::string::npos) return fmt::format("process {}", pid);
  const char state = text[end + 2];
  return fmt::format("process {} ({}{})", pid, printable(text.substr(begin, end - begin)),
                     state == 'T' || state == 't' ? ", stopped" : "");
}

std::string printable(std::string text) {
  text.resize(std::min<size_t>(text.size(), 256));
  // Terminals take controls above 0x7f too.
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text;
}

}  // namespace rebound::cli
