#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>

#include "transport/channel.hpp"
#include "transport/device.hpp"
#include "transport/lock.hpp"
#include "transport/queues.hpp"

namespace rebound::transport {

// A count that is written under a lock and read without.
class Tally {
 public:
  void add(uint64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

// The data path of one UCT interface. The program's thread and the background thread take turns
// at it under lock(), which every call needs unless it says otherwise. It never calls the program:
// what has happened waits here to be taken.
class Interface {
 public:
  Interface(Device& device, const Port& port, const BufferLayout& layout, Duration timeout)
      : device_(device), port_(port), timeout_(timeout), buffers_(device.pins(), layout) {}

  Lock& lock() { return lock_; }
  // Its home. Its links may be elsewhere.
  Device& device() const { return device_; }
  const Port& port() const { return port_; }
  Buffers& buffers() { return buffers_; }

  // Finds the channel to that interface, or starts one. It gets a link on first use.
  std::shared_ptr<Channel> channel_to(const protocol::InterfaceAddress& far);

  // For the program.

  // A sender joins the channel to that interface as soon as there is one, to share its fate.
  void add_sender(Sender& sender, const protocol::InterfaceAddress& far);
  void remove_sender(Sender& sender);

  // Polls the hardware. If it returns true, take what there is, and then settle_after_poll().
  bool progress() {
    polls_.add(1);
    if (sole_) [[likely]] {
      poll(*sole_);
    } else {
      poll_each();
    }
    if (const Time at = tick_at_.load(std::memory_order_relaxed); at != kNever) [[unlikely]] {
      tick(at);
    }
    return news_ || !due_.empty();
  }
  // Whether acks, credits or anything below has come since the last call.
  bool take_news() { return std::exchange(news_, false); }
  Buffer* take_message() {
    Buffer* frame = inbox_.pop_front();
    if (frame && frame->channel) frame->channel->on_delivered();
    return frame;
  }
  Transfer* take_finished() { return finished_.pop_front(); }
  bool is_finished(const Transfer& transfer) const {
    return transfer.ticket == 0 && TransferList::holds(transfer);
  }
  bool has_outcomes() const { return !finished_.empty() || !failing_.empty(); }
  Sender* take_failing() { return failing_.pop_front(); }
  // Posts what has been put off: bursts and acks.
  void settle();
  // The same after progress(), but for bursts that go on.
  void settle_after_poll() {
    if (!due_.empty()) settle_or_spare();
  }

  // Makes event_fd() readable at the next news. False if there is some already.
  bool arm();
  int event_fd() const { return event_.fd(); }
  void post_news() {
    news_ = true;
    if (armed_.load(std::memory_order_relaxed)) [[unlikely]] {
      wake_program();
    }
  }

  // For the background thread. These few need no lock.

  uint64_t polls() const { return polls_.get(); }
  uint64_t traffic() const { return traffic_.get(); }
  uint64_t bytes_sent() const { return bytes_sent_.get(); }
  // Frames that a peer may be waiting on: stores, and requests for an ack or a key.
  uint64_t demands() const { return demands_.get(); }
  bool armed() const { return armed_; }
  bool has_notices() const { return has_notices_; }
  // While links are being made, a program that polls in vain should yield: the core may be shared.
  void want_cpu(bool wanted) { cpu_wanted_.store(wanted, std::memory_order_relaxed); }
  bool cpu_is_wanted() const { return cpu_wanted_.load(std::memory_order_relaxed); }
  // Asks the kernel whether a device that it uses is resetting.
  void probe() const;
  // Has the program's next progress() run the timers.
  void request_tick(Time now) { tick_at_ = now; }

  // Does the program's share while it is away. With `wait`, completions then raise CQ events.
  void serve(bool wait);
  void tick(Time now);
  // The next traffic raises the alarm.
  void doze() { dozing_ = true; }
  bool needs_timer() const;

  // It polls a rail's queues from one call to the other.
  void use(Queues& queues);
  void drop(Queues& queues);
  // Takes every completion that is there, as before a link goes.
  void poll_all();
  // Goes on with what waited for a registration, or gives that up.
  void on_pins_served();
  Channel* take_noticed();

 private:
  friend class Channel;

  static constexpr int kPollBatch = 16;

  using Completions = std::array<ibv_wc, kPollBatch>;

  // Asking again afterwards discards whatever was read after the reset began.
  static int poll_cq(Queues& queues, ibv_cq* cq, Completions& completions) {
    if (!queues.usable()) return 0;
    const int count = ibv_poll_cq(cq, kPollBatch, completions.data());
    return count == 0 || (count > 0 && queues.usable()) ? count : discard(queues, count);
  }
  [[gnu::cold]] static int discard(Queues& queues, int count);
  // These two return how many completions they took.
  int poll_receives(Queues& queues) {
    Completions completions;
    const int count = poll_cq(queues, queues.receive_cq(), completions);
    if (count == 0) return 0;
    queues.consumed += count;
    on_received(queues, {completions.data(), static_cast<size_t>(count)});
    return count;
  }
  static int poll_sends(Queues& queues);
  void poll(Queues& queues) {
    // Receives are reposted when nothing has come: by then the program has sent its answer.
    const bool idle = poll_receives(queues) == 0;
    if (idle ? queues.consumed != 0 : queues.consumed >= kPollBatch) replenish(queues);
    if (queues.expects_send_completions()) poll_sends(queues);
  }
  [[gnu::noinline]] void poll_each();
  void settle_or_spare();
  static void replenish(Queues& queues);
  void replenish() const {
    queues_.for_each([](Queues& queues) { replenish(queues); });
  }
  void on_received(Queues& queues, std::span<const ibv_wc> completions);
  [[gnu::cold]] static void on_receive_error(Queues& queues, const ibv_wc& completion,
                                             Channel* channel);
  static void on_sent(Queues& queues, const ibv_wc& completion);

  void note_traffic(Channel& channel) {
    traffic_.add(1);
    active_.push_back_once(channel);
    if (dozing_) [[unlikely]] {
      rouse();
    }
  }
  [[gnu::cold]] void rouse();
  [[gnu::noinline]] void wake_program();
  void notice(Channel& channel);
  void forget(Channel& channel);

  Lock lock_;
  bool news_ = false;
  bool dozing_ = true;
  std::atomic<bool> armed_ = false;
  std::atomic<bool> has_notices_ = false;
  std::atomic<bool> cpu_wanted_ = false;
  std::atomic<Time> tick_at_ = kNever;
  Queues* sole_ = nullptr;  // If there is just one of the next, which spares a poll the loop.
  protocol::List<Queues> queues_;
  Tally polls_;
  Tally traffic_;
  Tally bytes_sent_;
  Tally demands_;

  Device& device_;
  const Port& port_;
  const Duration timeout_;
  Pacer<> pacer_;
  Buffers buffers_;
  BufferList inbox_;
  TransferList finished_;
  protocol::List<Sender, Failing> failing_;
  protocol::List<Channel, Due> due_;
  protocol::List<Channel, Active> active_;
  protocol::List<Channel, Noticed> noticed_;
  protocol::List<Channel, Unpinned> unpinned_;

  // By the far token.
  std::unordered_map<uint64_t, std::shared_ptr<Channel>> channels_;
  std::unordered_map<uint64_t, protocol::List<Sender, Attached>> unspoken_;
  uint64_t last_sender_ = 0;
  Signal event_;
};

void Channel::on_delivered() {
  inbound_.release();
  interface_.note_traffic(*this);
  if (inbound_.ack_due()) interface_.due_.push_back_once(*this);
}

}  // namespace rebound::transport
