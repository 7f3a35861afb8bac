#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "model/options.hpp"
#include "protocol/address.hpp"
#include "protocol/log.hpp"
#include "transport/news.hpp"

// What the product asks of Linux. The linker sends those calls to kernel.cpp, which passes on any
// that do not come from a simulated process.
namespace sim {

using rebound::protocol::Range;

using Topic = rebound::transport::News::Topic;

class Device;
struct NewsFile;

struct Host {
  // To those that listen just now. Off the topic, it only wakes them.
  void announce(Topic topic, bool on_topic);

  std::string name;
  rebound::protocol::Ip address{};  // On the management network.
  std::vector<Device*> devices;
  Time control_down_until;
  Release release = Release::kMoves;
  std::vector<NewsFile*> listeners;
};

// A level, and the highest that it has been.
struct Gauge {
  void add(size_t amount) { peak = std::max(peak, now += amount); }

  size_t now = 0;
  size_t peak = 0;
};

// What a process has cost so far.
struct Usage {
  uint64_t turns = 0;  // Of its background thread's loop.
  uint64_t peer_steps = 0;
  uint64_t commands = 0;  // Verbs that can block.
  uint64_t doorbells = 0;
  uint64_t links = 0;  // QPs that it has connected.
  uint64_t calls_made = 0;
  uint64_t calls_taken = 0;
  Gauge calls;    // Each holds a descriptor.
  Gauge callers;  // Their greetings wait at its listener.
};

struct Process {
  Process(std::string called, Host& on) : name(std::move(called)), host(on) {}

  Fiber& spawn(const std::string& thread, std::function<void()> body);
  // Stands for a busy loop, which would cost too many events: it waits for the next nudge().
  void spin(Time deadline);
  // Something has changed that a busy loop could see.
  void nudge();
  void stop_until(Time time);
  bool stopped() const { return now() < threads.front()->stopped_until; }
  // Its threads still run, but only to free their memory: they reach nothing outside any more.
  void kill();
  bool has_hole(const void* address, size_t length) const;

  const std::string name;
  Host& host;
  std::vector<const Device*> homes;  // Of its interfaces.
  bool dead = false;
  std::vector<Fiber*> threads;
  std::vector<Fiber*> spinning;
  std::function<void()> on_command;  // Before a verb that can block.

  std::map<uintptr_t, uintptr_t> holes;  // Unmapped. By the end, with the start.
  size_t pinned = 0;
  size_t pin_limit = SIZE_MAX;
  Time no_descriptors_until;

  Usage usage;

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

// While it exists, counts what one process's threads allocate with operator new.
class HeapMeter {
 public:
  // For the model's own objects.
  struct Pause {
    ~Pause() { instance = meter; }

    HeapMeter* const meter = std::exchange(instance, nullptr);
  };

  explicit HeapMeter(Process& process);
  ~HeapMeter();

  static void on_new(void* address, size_t size);
  static void on_delete(void* address);

  uint64_t allocations = 0;
  Gauge bytes;

 private:
  static inline HeapMeter* instance = nullptr;

  const Process& process_;
  std::unordered_map<void*, size_t> sizes_;
};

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

// Defines what the linker's --wrap calls in place of `name`.
#define SIM_WRAP(result, name, ...)  \
  result __real_##name(__VA_ARGS__); \
  result __wrap_##name(__VA_ARGS__)
