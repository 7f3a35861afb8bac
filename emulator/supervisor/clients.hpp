// The supervisor's end of every descriptor that the driver hands out.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "nic/fabric.hpp"
#include "nic/unique_fd.hpp"

namespace hns_emu {

/// Frees what dead processes leave behind, and makes event descriptors readable.
class Clients {
 public:
  explicit Clients(const std::filesystem::path& socket);

 private:
  struct Connection {
    UniqueFd socket;
    std::optional<Greeting> greeting;
  };
  struct Process {
    UniqueFd handle;
    pid_t pid;
  };

  void serve(const std::stop_token& stop);
  void watch(int operation, int fd, uint32_t events);
  void accept_connection();
  void watch_process(pid_t pid);
  void attend_connection(int fd);
  Time interrupt(uint32_t slot);

  UniqueFd listener_;
  UniqueFd poller_;
  UniqueFd stop_signal_;
  std::map<int, Process> processes_;

  std::mutex mutex_;  // guards the next two
  std::map<int, Connection> connections_;
  std::map<uint64_t, int> event_sockets_;  // by serial of the event file

  std::jthread server_;
  std::jthread interrupter_;
};

}  // namespace hns_emu
