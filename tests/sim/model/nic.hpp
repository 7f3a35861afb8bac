#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "model/kernel.hpp"
#include "model/options.hpp"

// An hns NIC and its driver, in place of libibverbs: verbs.cpp and queues.cpp have the calls,
// wire.cpp moves the data and device.cpp has the faults. Objects last until the end of the run, so
// that late events can refer to them, and so that a use after destroy is noticed.
namespace sim {

struct Context;
struct Life;
struct Qp;

struct Object {
  virtual ~Object() = default;

  Context* home = nullptr;
  bool destroyed = false;  // As far as the process knows.
  int users = 0;           // Objects that must be destroyed first.
};

template <class Event>
struct EventFile : File {
  bool readable() const override { return !events.empty() || broken; }
  void push(const Event& event) {
    events.push_back(event);
    notify();
  }

  std::list<Event> events;
  bool broken = false;
};

struct AsyncEvent {
  ibv_async_event event;
  const Object* about;
};

struct Context : ibv_context, Object {
  bool disassociated() const;

  Life* life = nullptr;
  Process* process = nullptr;
  std::shared_ptr<EventFile<AsyncEvent>> async;
  int late_doorbells = 0;
  size_t pinned = 0;
};

struct Pd : ibv_pd, Object {};

struct Mr : ibv_mr, Object {
  unsigned access = 0;
};

struct Cq;

struct CompletionChannel : ibv_comp_channel, Object {
  std::shared_ptr<EventFile<Cq*>> file;
};

struct Completion {
  ibv_wc entry;
  Qp* qp;
  uint64_t frees;  // Send slots, from the first ever.
};

struct Cq : ibv_cq, Object {
  void push(const Completion& completion);
  void fail();

  std::deque<Completion> ring;
  bool armed = false;
  bool broken = false;
  int unacknowledged = 0;
};

struct Receive {
  uint64_t id;
  ibv_sge segment;
};

struct Receives {
  std::deque<Receive> posted;
  size_t depth = 0;
  bool broken = false;
};

struct Srq : ibv_srq, Object {
  Receives receives;
};

struct Request {
  uint64_t id;
  ibv_wr_opcode opcode;
  unsigned flags;
  uint32_t psn;
  uint32_t length;
  uint64_t address;
  uint32_t rkey;
  size_t count;
  std::array<ibv_sge, 4> segments;
  std::array<std::byte, 32> inlined;
};

// A whole request, on the wire.
struct Packet {
  ibv_wr_opcode opcode;
  uint32_t psn;
  uint32_t length;
  uint64_t address;
  uint32_t rkey;
  std::vector<std::byte> data;
};

struct Qp : ibv_qp, Object {
  Device& device() const;
  // Whether the NIC still works on it, whatever the process has been told.
  bool live() const;
  Receives& receives() { return srq ? static_cast<Srq*>(srq)->receives : own_receives; }

  // In wire.cpp.
  void ring_doorbell();
  // Touches all that it still may: the worst that can happen just before it is stopped.
  void last_gasp();
  // The error state. Completions come only if the driver asks for them.
  void halt(bool flush);

  ibv_qp_cap cap{};
  Device* far_device = nullptr;
  uint32_t far_number = 0;
  int gid_slot = 0;
  uint32_t send_psn = 0;
  uint32_t receive_psn = 0;
  Duration ack_timeout{};
  int retry_limit = 0;

  std::deque<Request> sends;  // Not completed yet.
  size_t rung = 0;            // Of those, how many the NIC knows of,
  size_t taken = 0;           // and how many the far NIC has.
  uint64_t posted = 0;
  uint64_t freed = 0;
  int retries = 0;
  int rnr_waits = 0;
  bool scheduled = false;
  bool frozen = false;  // It sends and completes nothing more.

  // Known once it has been offered.
  std::pair<uint64_t, uint64_t> tokens{};  // Of its interface, and of the peer.
  bool away = false;                       // From its interface's home.
  const Device* successor = nullptr;       // Where its channel's next QP is.

  Receives own_receives;
  std::optional<Receive> filling;

  // While its device fails.
  std::vector<Packet> limbo;  // Acknowledged, and not in memory yet.
  Time lands_from;            // Zero until it has held something.
  bool cut = false;           // Nothing more lands.
  bool mute = false;          // Nothing more completes.
};

// Objects by number. The lowest free number is the next to be used.
template <class T>
class Table {
 public:
  explicit Table(size_t first) : slots_(first) {}

  // Null takes no number, but says which it would have had.
  uint32_t add(T* object) {
    const auto number = static_cast<uint32_t>(free_.empty() ? slots_.size() : *free_.begin());
    if (!object) return number;
    (free_.erase(number) != 0 ? slots_[number] : slots_.emplace_back()) = object;
    ++size_;
    return number;
  }
  // Unless another has the number by now.
  void remove(uint32_t number, const T& object) {
    if (find(number) != &object) return;
    slots_[number] = nullptr;
    free_.insert(number);
    --size_;
  }
  T* find(uint32_t number) const { return number < slots_.size() ? slots_[number] : nullptr; }
  size_t size() const { return size_; }
  // These meet nulls too.
  auto begin() const { return slots_.begin(); }
  auto end() const { return slots_.end(); }

 private:
  std::vector<T*> slots_;
  std::set<uint32_t> free_;
  size_t size_ = 0;
};

inline constexpr uint32_t kFirstQp = 8;

// A device from one reset to the next.
struct Life : ibv_device {
  Device* nic = nullptr;
  uint64_t page = 0;
  bool page_changed = false;
  bool dma = true;
  bool removed = false;
  std::vector<Context*> contexts;
  Table<Qp> qps{kFirstQp};
  Table<Mr> mrs{1};  // By the upper 24 bits of the key.
  std::vector<CompletionChannel*> channels;
};

// Hears of the NIC's accesses to a range of memory, before they happen.
class Watcher {
 public:
  virtual void on_access(uint64_t address, size_t length, bool writes) = 0;
  virtual void on_bad_key(uint64_t address) = 0;
  // A WRITE or READ of it is posted.
  virtual void on_post(const Qp& qp) = 0;

 protected:
  ~Watcher() = default;
};

// What all devices share.
class Fabric {
 public:
  enum class Call : uint8_t { kDoorbell, kPoll, kQuery, kCommand };

  explicit Fabric(const Options& drawn) : options(drawn) {}

  // A peer that misses the news of parking finds its link broken, and may blame the path.
  bool gives_no_cause_to_move() const {
    return faultless && (!short_of_qps || options.call_loss_odds == 0);
  }

  void watch(std::span<const std::byte> memory, Watcher& watcher);
  Watcher* watcher_of(uint64_t address) const;

  template <class T>
  T& make() {
    const HeapMeter::Pause pause;
    return static_cast<T&>(*objects_.emplace_back(std::make_unique<T>()));
  }

  const Options& options;
  std::map<rebound::protocol::Ip, Device*> devices;  // By GID.
  bool faultless = false;                            // Nothing gives any cause to break a link.
  bool short_of_qps = false;  // One has been refused, which is a cause but no fault.
  std::function<void(Device&, const Process&)> on_no_qp;
  // Before and after each verb. A fault that it starts strikes exactly there.
  std::function<void(Device&, Call)> on_call;

 private:
  std::map<uint64_t, std::pair<uint64_t, Watcher*>> watched_;  // By the end, with the start.
  std::vector<std::unique_ptr<Object>> objects_;
};

class Device {
 public:
  static constexpr int kGidSlots = 4;

  enum class Stage : uint8_t {
    kUp,
    kSick,  // It looks healthy, but already acknowledges what it will lose.
    kDown,  // Stages A to E of a reset.
    kResetting,
    kResetDone,
    kRemoved,
    kArriving,
  };

  struct Reset {
    Duration length;
    bool renames = false;
    Stage lingers_in = Stage::kUp;  // For `linger` on top of its share.
    Duration linger{};
  };

  static constexpr uint8_t kPrefixBits = 96 + 8;  // Of a GID.

  Device(Fabric& on, Host& in);

  Life& life() { return lives_.back(); }
  bool failing() const { return stage >= Stage::kSick && stage <= Stage::kResetDone; }
  bool resetting() const { return failing() && stage != Stage::kSick; }
  bool was_lost() const { return lost_until != Time() && !dead_path; }
  bool has_carrier() const { return now() >= port_down_until; }
  bool port_active() const { return stage <= Stage::kSick && has_carrier(); }
  bool has_gid_at(int slot) const { return slot == gid_slot && now() >= no_gid_until; }
  bool is_wired_to(const Device& other) const;
  bool has_path_to(const Device& other) const {
    return !(dead_path == &other && now() < lost_until) &&
           !(other.dead_path == this && now() < other.lost_until);
  }
  bool hears(const Device& from) const;
  const rebound::protocol::Ip& control_address() const {
    return fabric.options.control_over_nic ? gid : host.address;
  }
  // In any of its lives.
  bool is_open_in(const Process& process) const;

  // Faults. Those that return a bool do nothing if there is nothing to strike.
  bool reset(const Reset& plan);
  void flap_port(Duration length);
  void move_gid(Duration absence);
  bool break_qp(bool silently);
  bool break_queue();
  Qp* draw_qp();  // One that is connected, if any.
  // What the kernel does for a process that has died.
  void forget(const Process& process);

  Fabric& fabric;
  Host& host;
  const size_t subnet;
  const rebound::protocol::Ip gid;
  const uint64_t guid;
  const std::string name;
  Limits limits = fabric.options.limits;
  Stage stage = Stage::kUp;
  Time stage_ends;
  int gid_slot = 1;
  Time no_gid_until;
  Time port_down_until;
  const Device* deaf_to = nullptr;  // Null: to every other.
  Time deaf_until;
  Time busy_until;
  int busy_error = 0;  // Zero: commands block instead.
  int failing_posts = 0;
  int failing_destroys = 0;  // Of connected QPs. They say so, and leave the QP at work.
  // Set by a fault that channels should get round, for the whole device or for one path.
  Time lost_until;
  const Device* dead_path = nullptr;
  std::vector<const File*> files;

 private:
  void begin_life();
  void enter(Stage next);
  void go_down();
  void stop_dma();
  void disassociate();
  void announce(Topic topic, Time at);
  void tell_all(ibv_event_type type);

  std::deque<Life> lives_;
  int index_;
  Reset plan_{};
};

void raise_event(Context& context, const ibv_async_event& event, const Object* about);

inline bool Context::disassociated() const {
  return life->removed || process->dead;
}

inline Device& Qp::device() const {
  return *home->life->nic;
}

inline bool Qp::live() const {
  return home->life->dma && home->life->qps.find(qp_num) == this && state != IBV_QPS_ERR;
}

}  // namespace sim
