#pragma once

#include <memory>
#include <vector>

#include "model/scheduler.hpp"
#include "protocol/address.hpp"
#include "protocol/log.hpp"

// What the product asks of Linux. The linker sends those calls to kernel.cpp, which passes on any
// that do not come from a simulated process.
namespace sim {

using rebound::protocol::Range;

class Device;

struct Host {
  std::string name;
  rebound::protocol::Ip address{};
  std::vector<Device*> devices;
  Time control_down_until;
};

struct Process {
  Process(std::string called, Host& on) : name(std::move(called)), host(on) {}

  Fiber& spawn(const std::string& thread, std::function<void()> body);
  // Stands for a busy loop, which would cost too many events: it waits for the next nudge().
  void spin(Time deadline);
  // Something has changed that a busy loop could see.
  void nudge();
  void stop_until(Time time);
  // Its threads still run, but only to free their memory: they reach nothing outside any more.
  void kill();
  bool has_hole(const void* address, size_t length) const;

  const std::string name;
  Host& host;
  bool dead = false;
  std::vector<Fiber*> threads;
  std::vector<Fiber*> spinning;
  std::function<void()> on_command;  // Before a verb that can block.

  std::vector<Range> holes;  // Unmapped.
  size_t pinned = 0;
  size_t pin_limit = SIZE_MAX;
  Time no_descriptors_until;

  // What it has yet to give back.
  int verbs_objects = 0;
  int descriptors = 0;
  int mappings = 0;
};

// Null outside a simulated process.
inline Process* this_process() {
  const Fiber* fiber = Scheduler::current() ? scheduler().running() : nullptr;
  return fiber ? fiber->process : nullptr;
}

// What a descriptor refers to.
class File {
 public:
  virtual ~File() = default;

  virtual bool readable() const { return false; }
  // These return an error number.
  virtual int write(const void*, size_t) { return EINVAL; }
  virtual int map(off_t, void*&) { return ENODEV; }

  // Call it when the file has become readable.
  void notify() const;

  Process* owner = nullptr;
  Fiber* waiter = nullptr;
};

// The descriptors of all processes. Only one exists at a time.
class Kernel {
 public:
  Kernel();
  ~Kernel();

  // Gives the running process a descriptor. The file lasts until the end of the run.
  static int open(std::shared_ptr<File> file);
  static void close(int fd);
  // Null unless it is a simulated descriptor.
  static File* find(int fd);
  // Also returns if the fiber is woken.
  static void await_readable(int fd, Time deadline);
  // What the product draws in place of the kernel's random numbers.
  static uint64_t random_number();

 private:
  static inline Kernel* instance = nullptr;

  std::vector<std::shared_ptr<File>> files_;
  uint64_t numbers_drawn_ = 0;
};

}  // namespace sim
