#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/greeting.hpp"
#include "protocol/inbound.hpp"
#include "protocol/log.hpp"
#include "protocol/store.hpp"
#include "transport/buffers.hpp"
#include "transport/link.hpp"
#include "transport/pacer.hpp"
#include "transport/silence.hpp"
#include "transport/transfer.hpp"

namespace rebound::transport {

class Interface;

struct Due;       // Has something to post when the interface settles.
struct Active;    // Needs the timer.
struct Noticed;   // Needs the background thread.
struct Unpinned;  // Waits for memory to be registered.

// The numbered, two-way stream to another interface. It outlives any hardware.
// Every call needs the interface's lock. The parts are in channel_*.cpp, or inline in send.hpp.
class Channel : public protocol::Hook<Due>,
                public protocol::Hook<Active>,
                public protocol::Hook<Noticed>,
                public protocol::Hook<Unpinned>,
                public std::enable_shared_from_this<Channel> {
 public:
  Channel(Interface& interface, const protocol::InterfaceAddress& far, uint64_t generation)
      : interface_(interface), far_(far), generation_(generation) {}

  const protocol::InterfaceAddress& far() const { return far_; }
  // Unique in the process, and higher than that of any earlier channel.
  uint64_t generation() const { return generation_; }

  // For the program. A false or null result means that there is no room, or the sender has failed.

  // For an operation of any kind.
  bool has_room(Sender& sender);

  // Sends a record whose body `fill` writes. `range` is what a put or an atomic stores to.
  template <class Fill>
  inline bool send(Sender& sender, protocol::Kind kind, size_t length, const protocol::Range& range,
                   Fill fill);
  // For a body of unknown length: the caller fills the buffer, and then submits it.
  inline Buffer* reserve(Sender& sender, protocol::Cargo cargo);
  inline void submit(Sender& sender, Buffer& buffer, protocol::Kind kind,
                     const protocol::Range& range);

  bool put(Sender& sender, Transfer& transfer, uint64_t address);
  bool get(Sender& sender, Transfer& transfer, uint64_t address, size_t bounced_length);
  // `fetch` is null unless the atomic fetches.
  inline bool atomic(Sender& sender, protocol::Atomic atomic, const protocol::Target& target,
                     const std::array<uint64_t, 2>& operands, Transfer* fetch);

  void fence() { log_.fence(); }
  // Whether the far host has the frames up to this one.
  bool acked(uint64_t frame) const { return log_.acked() >= frame; }
  void hurry(uint64_t frame);
  // Makes sure that something is on its way, so that a dead peer is found out.
  void check(Sender& sender);
  // Gives up the sender's transfers and what follows them. They finish once no NIC has them.
  void cancel(Sender& sender);

  // For the interface.

  void attach(Sender& sender);
  bool is_unused() const { return !wanted_ && !ended_; }
  // True if the buffer went to the inbox.
  bool receive(Buffer& buffer, size_t length);
  inline void on_delivered();
  void on_sent(uint64_t ticket);
  void on_send_error(const Link& link, ibv_wc_status status, uint64_t ticket);
  void on_pins_served();
  void settle();
  // After a poll by the program. False if the open frame still waits for more.
  bool settle_after_poll();
  // False once it no longer needs the timer.
  bool tick(Time now, Duration timeout);

  // For recovery.

  // Rings no more doorbells on the link, and takes nothing more from it.
  [[gnu::cold]] void break_link(std::string_view cause);
  // For trouble that no new link would mend.
  [[gnu::cold]] void abandon(Fault fault, std::string_view cause);
  // Lets the next link come before the fence of this one, which has stopped.
  void set_aside(Link& link);
  // Makes a software completion for what that link's send queue held. Only after its fence.
  void drain(uint64_t link);
  // The peer's ends of these links may still touch memory.
  void set_far_unfenced(const protocol::Range& links);
  // Whether something in the log waits for that.
  bool awaits_far_fence() const { return awaits_far_fence_; }
  // Whether an old link is unfenced at either end. It may hold up the peer's log too, and with that
  // the replies to this side's fetches.
  bool awaits_fence() const { return !unfenced_.empty() || far_unfenced_ != protocol::Range{}; }
  // The last link whose packets did not get through, if any.
  uint64_t take_lost_link() { return std::exchange(lost_link_, 0); }
  // Drops what the peer's counts cover, and lines the rest up. Returns how much is replayed.
  uint64_t resume(Link& link, const protocol::Counts& counts);
  void confirm();
  // Takes the counts that a peer gave as it left.
  void take_final_counts(const protocol::Counts& counts);
  // Fails what is outstanding. Idle endpoints fail too if `everyone`, or else on their next use.
  void end(const Failure& failure, bool everyone);

  // Whether it needs a link. If it has none and needs none, the next work for one is noticed.
  bool claims_link() {
    if (!link_) wanted_ = has_work();
    return has_work();
  }
  // It has had traffic since the last tick, or still owes some.
  bool in_use() const { return protocol::List<Channel, Active>::holds(*this); }

  bool has_senders() const { return !senders_.empty(); }
  bool has_link() const { return link_ != nullptr; }
  bool confirmed() const { return confirmed_; }
  const std::string& break_cause() const { return break_cause_; }
  const Failure& failure() const { return failure_; }
  protocol::Counts counts() const {
    return {inbound_.received(), inbound_.released(), inbound_.refused()};
  }
  // Whether the peer has said that it knows of every frame that this side has received.
  bool count_is_known() const { return inbound_.count_is_known(); }
  bool log_is_empty() const { return log_.empty(); }
  bool idle() const { return log_.empty() && held_.empty() && fetches_.empty(); }
  uint64_t retired() const { return log_.retired(); }

 private:
  // A longer message is worth a frame of its own, which the program can keep.
  static constexpr size_t pack_limit(protocol::Cargo cargo) {
    return cargo == protocol::Cargo::kMessages ? 2048 : protocol::kMaxBody / 2 - 4;
  }
  static constexpr size_t kFetchLimit = 256;      // Bounds the replies in the peer's log.
  static constexpr size_t kTailsLimit = 4 << 20;  // Bytes of puts whose tails wait for one frame.
  static constexpr int kStrikes = 3;
  static constexpr Duration kPeerCheck = std::chrono::milliseconds(500);

  // Acks and credits are fetched by the side that lacks them, so owing some needs no link.
  bool has_work() const { return !idle() || !log_.has_room(protocol::Cargo::kMessages); }

  // send.hpp
  inline bool accepts(Sender& sender, protocol::Cargo cargo);
  inline bool joins_open_frame(uint64_t sender, protocol::Cargo cargo, size_t length) const;
  inline std::byte* append(protocol::Kind kind, size_t length, const protocol::Range& range);
  // Opens a frame for this record and those after it. False if the record should go alone.
  inline bool share_frame(Sender& sender, protocol::Cargo cargo, size_t length,
                          bool behind_put = false);
  inline void log_frame(Buffer& buffer, uint64_t sender, protocol::Cargo cargo);
  inline void send_alone(Sender& sender, Buffer& buffer, protocol::Kind kind,
                         const protocol::Range& range);
  inline bool is_ready(const Buffer& frame) const;
  inline bool is_pinned_or_inline(const Buffer& frame) const;
  // These post a frame that is ready, behind a request that is prepared already.
  inline void post_frame(Buffer& frame, uint64_t number, bool wants_ack, ibv_send_wr* ahead);
  inline void post_next(Buffer& frame, ibv_send_wr* ahead = nullptr);
  inline void post(ibv_send_wr& first);

  // channel_send.cpp
  void open_frame(uint64_t sender, protocol::Cargo cargo);
  void close_frame(bool full) {
    if (open_) end_burst(full);
  }
  void end_burst(bool full);
  void await_reply(Sender& sender, Transfer& fetch);
  void send_nothing(uint64_t sender);
  void reply(const protocol::Reply& reply);

  // channel_post.cpp
  // Only when `settling` may it fail a sender: never within that sender's own call.
  void pump(bool settling = false);
  void post_due();
  // The log's next entry, unless it has to wait.
  protocol::Entry* next_to_post(size_t requests);
  [[gnu::cold, gnu::noinline]] bool make_ready(Buffer& frame);
  bool post_transfer(Transfer& transfer, bool settling);
  [[gnu::cold, gnu::noinline]] void on_post_refused();
  [[gnu::noinline]] bool fits_own_region(const Transfer& transfer) const;
  bool overtake();
  // These two are about the link's device.
  Pinning need(Pin& pin);
  Pinning need(Region& region, const Regions::Access& regions);
  [[gnu::cold, gnu::noinline]] Pinning await(Pin& pin);
  [[gnu::cold, gnu::noinline]] bool await_memory(Transfer& transfer, Region* region);
  std::optional<uint32_t> resolve_key(const protocol::Key& key);
  bool owes_control() const {
    return inbound_.ack_due() || log_.must_ask() || key_needed_ != key_asked_ || key_owed_ != 0;
  }
  [[gnu::noinline]] void post_controls();
  Silence::Heads heads(bool starved) const;
  bool owes_receipt() const { return confirmed_ && log_.acked() != receipted_; }
  void post_control(protocol::Kind kind, const void* body, size_t length);
  protocol::KeyReply& grant_for(uint64_t region) { return grants_[region % grants_.size()]; }

  // channel_receive.cpp
  bool acknowledge(uint64_t received, uint64_t released);
  bool take(Buffer& frame, uint16_t number);
  [[gnu::cold]] void on_first_frame();
  [[gnu::noinline]] void take_control(const Buffer& frame);
  [[gnu::noinline]] void take_replies(const Buffer& frame);
  [[gnu::noinline]] void execute(const Buffer& frame);

  // channel_fault.cpp
  [[gnu::cold]] void fail(Sender& sender, const Failure& failure);
  void fail_from(protocol::Entry& culprit, const Failure& failure);
  void give_up(uint64_t sender, const protocol::Entry* culprit, Fault fault);
  void finish(Transfer& transfer);
  void review_fences();
  void on_fence();

  Interface& interface_;
  Link* link_ = nullptr;
  bool confirmed_ = false;  // The link's far QP is connected.
  bool wanted_ = false;     // The background thread has been asked for a link.
  bool bursting_ = false;   // The open frame waits for more, though it could go.
  bool ended_ = false;
  bool judging_ = false;        // Within on_pins_served().
  bool owns_receives_ = false;  // The link has no SRQ.
  Buffer* open_ = nullptr;  // The log's last entry, while it is packed and has never been posted.
  protocol::Log log_;
  protocol::Inbound inbound_;
  Run run_;
  uint64_t last_tail_ = 0;  // The frame that ends the latest zero-copy put.
  size_t tails_cover_ = 0;  // Bytes of the puts whose tails are in the open frame.

  TransferList held_;      // With the NIC, in the order of posting.
  TransferList stranded_;  // With the NIC of a link that is set aside.
  TransferList fetches_;   // Waiting for replies, which come in order.
  size_t fetch_count_ = 0;

  // Regions whose hardware key this side needs, has asked for, and has been asked for.
  uint64_t key_needed_ = 0;
  uint64_t key_asked_ = 0;
  uint64_t key_owed_ = 0;
  std::array<protocol::KeyReply, 32> grants_{};  // They hold for one link.

  protocol::Range far_unfenced_;
  std::vector<uint64_t> unfenced_;  // The links that are set aside.
  bool awaits_far_fence_ = false;
  uint64_t lost_link_ = 0;
  uint64_t retired_at_resume_ = 0;

  uint64_t receipted_ = 0;  // The ack that the peer has had a receipt for, on this link.
  uint64_t retired_at_tick_ = 0;
  Silence silence_;
  Time prodded_at_;
  // Errors with no progress and no reset between them.
  int strikes_ = 0;
  std::array<uint64_t, 3> strike_scene_{};

  protocol::List<Sender, Attached> senders_;
  const protocol::InterfaceAddress far_;
  const uint64_t generation_;
  std::string break_cause_;
  Failure failure_;
};

}  // namespace rebound::transport
