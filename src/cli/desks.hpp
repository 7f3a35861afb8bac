// Finds the command sockets of the Rebound processes on this host, and connects to them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "cli/descriptor.hpp"

namespace rebound::cli {

struct Desk {
  std::string name;
  pid_t pid;            // A guess: the one in its name, or else one in its network namespace.
  std::string network;  // The file of its network namespace; empty for this process's own.
  ino_t network_id;     // Anyone can listen on the same name in another.
};

// Those of every user, in each network namespace that /proc shows to this one.
std::vector<Desk> find_desks();

// Connects without waiting, if asked as another user. Throws std::system_error.
Descriptor dial(const Desk& desk, std::optional<uid_t> user);

// Such as "process 4711 (solver, stopped)".
std::string describe_process(pid_t pid);

// For what other users' processes say or are called: it cannot steer a terminal.
std::string printable(std::string text);

}  // namespace rebound::cli
