#pragma once

#include <uct/api/uct.h>

#include <memory>

#include "transport/channel.hpp"

namespace rebound::ucx {

class Endpoint;
class Iface;

struct Waiting;

// What the program is owed a completion for: a transfer, or a flush.
struct Operation : transport::Transfer, protocol::Hook<Operation> {
  Endpoint* endpoint = nullptr;
  uct_completion_t* completion = nullptr;
  uct_unpack_callback_t unpack = nullptr;  // A buffered get's, with `result` as its argument.
  void* result = nullptr;
  size_t result_width = 0;  // A fetch's.
  bool is_flush = false;
  uint64_t flushes_frame = 0;
};

// UCT's endpoint. Endpoints to one interface share a channel, but each has its own pending queue,
// flushes and failure. UCT's callers never use one from two threads at once.
class Endpoint : public uct_ep_t,
                 public transport::Sender,
                 public protocol::Hook<Endpoint>,
                 public protocol::Hook<Waiting> {
 public:
  // Under the lock.
  Endpoint(Iface& owner, const protocol::InterfaceAddress& address);

  Iface& owner() const { return owner_; }

  // Runs start(channel) under the lock, unless it would overtake a pending request. `start` says
  // whether the channel took the operation. These two are in submit.hpp.
  template <class Start>
  inline ucs_status_t submit(Start start);
  // Likewise start(channel, operation), for an operation that completes later.
  template <class Start>
  inline ucs_status_t submit(uct_completion_t* completion, Start start);

  ucs_status_t flush(bool cancel, uct_completion_t* completion);
  // Whether it is flushed. If not, asks for the ack. Under the lock.
  bool hurry();
  void fence() { fences_ = kOwnFence; }
  ucs_status_t check();

  ucs_status_t add_pending(uct_pending_req_t& request);
  void purge_pending(uct_pending_purge_callback_t purge, void* argument);

  // For the interface, which does not hold the lock.
  void report_failure();
  void complete(Operation& operation);
  unsigned resume();
  // Returns only when no NIC has any of its buffers.
  void close();

 private:
  static constexpr uint64_t kOwnFence = UINT64_MAX;

  // Lives in a pending request's private bytes.
  struct Pending : protocol::Hook<Pending> {
    uct_pending_req_t& request() {
      return *reinterpret_cast<uct_pending_req_t*>(reinterpret_cast<char*>(this) -
                                                   offsetof(uct_pending_req_t, priv));
    }
  };

  bool would_overtake() const { return !pending_.empty() && !has_turn_; }
  // Under the lock.
  inline transport::Channel& used_channel();
  [[gnu::cold]] void start_channel();
  void apply_fence();
  void finish(Operation& operation, ucs_status_t status);
  unsigned complete_flushes();
  unsigned dispatch_pending();

  Iface& owner_;
  uint64_t fences_;  // The interface's count, as far as the channel has been told.
  // What calls return once the program knows of the failure. Until then they find no resources.
  ucs_status_t error_ = UCS_OK;
  bool dispatching_ = false;
  bool has_turn_ = false;  // The request being dispatched has not sent yet.
  protocol::List<Pending> pending_;
  protocol::List<Operation> operations_;  // Oldest first.
};

}  // namespace rebound::ucx
