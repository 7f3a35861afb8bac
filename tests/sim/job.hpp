#pragma once

#include <optional>

#include "ledger.hpp"
#include "model/network.hpp"
#include "transport/interface.hpp"

namespace rebound::recovery {
class Connector;
class Supervisor;
}  // namespace rebound::recovery

// The programs of a run. They use the transport as src/ucx does: flow.cpp stands for Endpoint,
// and program.cpp for Iface, Md and Background.
namespace sim {

namespace transport = rebound::transport;
namespace recovery = rebound::recovery;

class Program;
struct Job;
struct Waiting;  // For room or a flush.

struct Registration {
  std::unique_ptr<transport::Pin> pin;
  transport::Region* region = nullptr;
};

// A region that one program offers, and the endpoint through which another uses it.
class Flow : public transport::Sender, public rebound::protocol::Hook<Waiting> {
 public:
  Flow(Job& job, Program& owner);

  // For the target.
  void offer();
  void withdraw();

  // For the initiator. Those that take no lock expect it to be held.
  void open(Program& program);
  void start_burst();
  void issue(uint32_t operations);
  void check_peer();
  void close();
  void on_failure();
  static void on_finished(transport::Transfer& finished);
  void on_news();
  bool failed() const { return failed_; }
  // Its process is about to exit, with the endpoint open.
  void leave_open();
  // Whether its channel has operations under way.
  bool in_flight() const { return !channel->idle(); }
  bool busy_between(const Process& one, const Process& other) const;
  // Drops what must not outlast the node's device.
  void release(const Process& process);

  // What it still waits for, of what the programs that are awake could bring about. Null if
  // nothing.
  const char* awaits();
  // Whether, in a long outage, nothing gives it a reason to wait.
  bool is_unhindered() const;
  // A pause begins. Its peer must be told, if the channel has had a link.
  void note_pause();
  void check(bool settled);

  Ledger ledger;
  Program& target;

 private:
  struct Transfer : transport::Transfer {
    Flow* flow = nullptr;
    uint32_t operation = 0;
    bool done = false;
  };
  struct Flush {
    uint32_t operation;
    uint64_t frame;
  };

  Operation draw() const;
  bool has_room(Operation::Type type);
  void send_backlog();
  bool start(const Operation& operation);
  bool start_frame(const Operation& operation, const rebound::protocol::Target& at);
  Transfer& new_transfer(const Operation& operation);
  const Transfer* oldest_transfer() const;
  void complete(Transfer& transfer);
  void complete_flushes();
  bool troubled() const;
  bool waits_for_fence() const;
  bool excused() const;
  bool has_left_unseen() const;
  bool justified() const;

  Job& job_;
  Program* initiator_ = nullptr;
  Registration remote_;
  Registration local_;
  rebound::protocol::Key key_{};
  bool revocable_ = false;
  Time used_at_;

  uint32_t backlog_ = 0;                  // Operations that wait for room.
  std::optional<Operation::Type> theme_;  // Most of the burst is of this type,
  bool flood_ = false;                    // or all of it.
  std::deque<Transfer> transfers_;
  size_t transfers_done_ = 0;  // All before this one.
  std::vector<Flush> flushes_;
  bool after_outage_ = false;  // Its channel began well after the end.
  bool forewarned_ = false;    // Of a long pause.
  bool checked_ = false;
  bool failed_ = false;
  bool closed_ = false;
};

using WaitingFlows = rebound::protocol::List<Flow, Waiting>;

// A process, and its background thread.
class Node {
 public:
  Node(Job& job, Host& host, const std::string& name, int interfaces);

  recovery::Supervisor& supervisor(const Device& nic) { return *slot(nic).supervisor; }
  // Runs it on the background thread.
  void ask(std::function<void()> errand);
  recovery::Connector& open_interface(const std::vector<Device*>& rails);
  // Returns once the links that these channels have now are fenced.
  void break_links(const Device& home, const std::vector<uint64_t>& generations);
  void pause(const Device& nic);
  void resume(const Device& nic);
  // Whether `rebound pause` would still wait for it.
  bool delays_pause(const Device& nic) { return !exited_ && !process.dead && !slot(nic).at_rest; }
  void kill();
  bool exited() const { return exited_; }

  Process process;
  const Time started = now();
  std::vector<std::unique_ptr<Program>> programs;
  std::vector<Flow*> flows;  // All that have an end here.

 private:
  // One of the host's devices.
  struct Slot {
    const Device* nic;
    transport::DeviceInfo info;
    recovery::Supervisor* supervisor = nullptr;  // While the background thread runs.
    bool paused = false;
    bool at_rest = false;
  };

  Slot& slot(const Device& nic) { return *std::ranges::find(slots_, &nic, &Slot::nic); }
  void run();
  Time step();
  void check_command() const;

  Job& job_;
  std::vector<Slot> slots_;
  const Fiber* background_ = nullptr;
  // While the background thread runs.
  recovery::Poller* poller_ = nullptr;
  const transport::Signal* alarm_ = nullptr;
  std::vector<std::function<void()>> errands_;
  bool exited_ = false;
};

// A thread with an interface of its own.
class Program {
 public:
  enum class Habit : uint8_t { kPolls, kSleeps, kComputes };
  enum class Ending : uint8_t { kNone, kClose, kExit };

  Program(Job& job, Node& on, std::vector<Device*> its_rails)
      : node(on), rails(std::move(its_rails)), job_(job) {}

  // For the run's director.
  void start(const std::string& name);
  void give_work(uint32_t actions);
  // Its thread runs these in order, and rests after each.
  void ask(std::function<void()> errand);
  void compute_until(Time time);
  void wake_up();
  void end(Ending ending);
  bool working() const { return !left() && (actions_ != 0 || !errands_.empty()); }
  bool awake() const { return !left() && habit_ != Habit::kComputes; }
  bool left() const { return ending_ != Ending::kNone || node.process.dead; }
  bool done() const { return done_; }
  // Whether the running thread has its interface's lock.
  bool holds_lock(bool background) const;

  // For its own thread.
  transport::Device& device() const;
  Registration add_region(std::byte* begin, size_t length);
  Flow& offer();
  void open(Flow& flow);
  // The flow's on_news() is called at the next news.
  void await_news(Flow& flow) { waiting_.push_back_once(flow); }

  // Holds the interface's lock.
  class Guard {
   public:
    explicit Guard(Program& program);
    ~Guard();

   private:
    Program& program_;
  };
  transport::Interface& core() const { return *core_; }

  Node& node;
  const std::vector<Device*> rails;  // Its home is first.
  rebound::protocol::InterfaceAddress address{};
  Time left_at = kNever;
  bool said_goodbye = false;  // It closed in good order.

 private:
  void run();
  void act();
  void connect();
  void scatter();
  void rest(Time until);
  bool progress();
  void deliver(const transport::Buffer& frame);
  void leave();

  Job& job_;
  Fiber* thread_ = nullptr;
  recovery::Connector* connector_ = nullptr;
  transport::Interface* core_ = nullptr;
  Habit habit_ = Habit::kPolls;
  Ending ending_ = Ending::kNone;
  uint32_t actions_ = 0;
  Time computes_until_;
  bool locked_ = false;
  bool done_ = false;
  std::vector<Flow*> endpoints_;
  std::vector<Flow*> regions_;
  size_t looks_ = 0;
  WaitingFlows waiting_;
  std::deque<std::function<void()>> errands_;
};

struct Job {
  explicit Job(const Options& drawn) : options(drawn), fabric(drawn), network(fabric) {}

  // Trouble that is no mere pause. A run has at most one.
  struct Outage {
    bool struck() const { return begin != kNever; }

    Trouble trouble{};
    Time begin = kNever;
    Time end;
    const Host* host = nullptr;
    std::vector<const Device*> stuck;
    bool unlinks = false;  // In a pause, the driver is unloaded and the address goes.
  };

  // Whether the outage leaves them a pair of ports, and a way to call each other.
  bool connects(const Program& one, const Program& other) const;

  const Options& options;
  Fabric fabric;
  Network network;
  Outage outage;
  std::deque<Host> hosts;
  std::deque<Device> devices;
  std::deque<Flow> flows;
  std::vector<Flow*> offers;
  std::deque<Node> nodes;
};

}  // namespace sim
