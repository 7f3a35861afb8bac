#include "ucx/endpoint.hpp"

#include <cstdlib>
#include <cstring>
#include <thread>

#include "recovery/counters.hpp"
#include "recovery/log.hpp"
#include "ucx/boundary.hpp"
#include "ucx/submit.hpp"

namespace rebound::ucx {

using transport::Fault;

namespace {

ucs_status_t status_of(Fault fault) {
  switch (fault) {
    case Fault::kNone:
      return UCS_OK;
    case Fault::kCancelled:
      return UCS_ERR_CANCELED;
    case Fault::kTimedOut:
      return UCS_ERR_ENDPOINT_TIMEOUT;
    case Fault::kPeerLeft:
    case Fault::kRefused:  // As rc_verbs reports a remote access error.
      return UCS_ERR_CONNECTION_RESET;
    case Fault::kBroken:
      break;
  }
  return UCS_ERR_IO_ERROR;
}

}  // namespace

Endpoint::Endpoint(Iface& owner, const protocol::InterfaceAddress& address)
    : uct_ep_t{&owner}, owner_(owner), fences_(owner.fences()) {
  owner.core().add_sender(*this, address);
}

void Endpoint::start_channel() {
  owner_.core().channel_to(far);
}

// UCP's fence jumps the pending queue, so it could stand between any two of those requests.
void Endpoint::apply_fence() {
  used_channel().fence();
  if (!dispatching_) fences_ = owner_.fences();
}

bool Endpoint::hurry() {
  // Frames that were refused are acked too, once they have been emptied.
  if (error_ == UCS_OK && failure.fault != Fault::kNone) return false;
  const bool acked = error_ != UCS_OK || !channel || channel->acked(last_frame);
  if (!acked) channel->hurry(last_frame);
  return acked && operations_.empty() && (pending_.empty() || dispatching_);
}

ucs_status_t Endpoint::flush(bool cancel, uct_completion_t* completion) {
  if (!cancel && error_ == UCS_OK && would_overtake()) return UCS_ERR_NO_RESOURCE;
  has_turn_ = false;
  const std::lock_guard lock(owner_.core().lock());
  if (cancel && error_ == UCS_OK) {
    used_channel().cancel(*this);
    protocol::List<Sender, transport::Failing>::remove(*this);
    error_ = UCS_ERR_CANCELED;
    owner_.await_news(*this);
    owner_.core().post_news();
  }
  if (hurry() || (error_ != UCS_OK && operations_.empty())) {
    return cancel && error_ == UCS_ERR_CANCELED ? UCS_OK : error_;
  }
  if (completion) {
    Operation& flush = owner_.new_operation();
    flush.completion = completion;
    flush.is_flush = true;
    flush.flushes_frame = last_frame;
    operations_.push_back(flush);
    owner_.await_news(*this);
  }
  return UCS_INPROGRESS;
}

// Never short of resources: whatever fills the log checks the peer as well.
ucs_status_t Endpoint::check() {
  const std::lock_guard lock(owner_.core().lock());
  used_channel().check(*this);
  return UCS_OK;
}

ucs_status_t Endpoint::add_pending(uct_pending_req_t& request) {
  static_assert(sizeof(Pending) <= sizeof request.priv);
  if (error_ != UCS_OK) return UCS_ERR_BUSY;
  if (pending_.empty()) {
    const std::lock_guard lock(owner_.core().lock());
    if (used_channel().has_room(*this)) return UCS_ERR_BUSY;
  }
  pending_.push_back(*new (request.priv) Pending);
  owner_.await_news(*this);
  return UCS_OK;
}

void Endpoint::purge_pending(uct_pending_purge_callback_t purge, void* argument) {
  while (Pending* pending = pending_.pop_front()) {
    if (purge) purge(&pending->request(), argument);
  }
}

void Endpoint::report_failure() {
  error_ = status_of(failure.fault);
  ++recovery::counters().failed_endpoints;
  owner_.await_news(*this);
  const std::string message = "an endpoint on " + owner_.core().port().name + " of " + host_name() +
                              " failed: " + failure.cause;
  if (uct_iface_handle_ep_err(&owner_, this, error_) == UCS_OK) {
    ucs_log(owner_.failure_log_level, "rebound: %s", message.c_str());
    return;
  }
  // Nobody will tell the program, which would wait for ever.
  REBOUND_LOG(ERROR, message);
  ucs_log_flush();
  std::_Exit(EXIT_FAILURE);
}

void Endpoint::complete(Operation& operation) {
  const bool succeeded = operation.fault == Fault::kNone;
  if (transport::Buffer* bounce = operation.bounce) {
    if (succeeded) operation.unpack(operation.result, bounce->body(), bounce->length);
    const std::lock_guard lock(owner_.core().lock());
    owner_.core().buffers().give(*bounce);
  } else if (succeeded && operation.result_width != 0) {
    std::memcpy(operation.result, &operation.value, operation.result_width);
  }
  finish(operation, status_of(operation.fault));
}

void Endpoint::finish(Operation& operation, ucs_status_t status) {
  uct_completion_t* completion = operation.completion;
  protocol::List<Operation>::remove(operation);
  owner_.recycle(operation);
  if (completion) ucx::complete(*completion, status);
}

unsigned Endpoint::resume() {
  const unsigned count = complete_flushes() + dispatch_pending();
  bool flushing = false;
  operations_.for_each([&](const Operation& operation) { flushing |= operation.is_flush; });
  if (flushing || !pending_.empty()) owner_.await_news(*this);
  return count;
}

// A flush is done when everything before it has completed, and its last frame is acked.
unsigned Endpoint::complete_flushes() {
  unsigned count = 0;
  for (Operation* flush; (flush = operations_.front()) && flush->is_flush; ++count) {
    if (error_ == UCS_OK) {
      const std::lock_guard lock(owner_.core().lock());
      if (failure.fault != Fault::kNone || !used_channel().acked(flush->flushes_frame)) break;
    }
    finish(*flush, error_);
  }
  return count;
}

// A request gets one send at a time, so what its completion sends cannot overtake the next one.
unsigned Endpoint::dispatch_pending() {
  unsigned count = 0;
  dispatching_ = true;
  while (Pending* pending = pending_.pop_front()) {
    uct_pending_req_t& request = pending->request();
    has_turn_ = true;
    const ucs_status_t status = request.func(&request);
    const bool sent = !std::exchange(has_turn_, false);
    const bool stuck = status == UCS_ERR_NO_RESOURCE && !sent;
    if (status == UCS_INPROGRESS || status == UCS_ERR_NO_RESOURCE) {
      pending_.push_front(*new (request.priv) Pending);
    }
    if (stuck) break;
    ++count;
  }
  dispatching_ = false;
  return count;
}

void Endpoint::close() {
  transport::Interface& core = owner_.core();
  std::unique_lock lock(core.lock());
  protocol::List<Endpoint>::remove(*this);
  if (channel) channel->cancel(*this);
  if (error_ == UCS_OK) error_ = UCS_ERR_CANCELED;
  while (Operation* operation = operations_.front()) {
    while (!operation->is_flush && !core.is_finished(*operation)) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      lock.lock();
    }
    transport::TransferList::remove(*operation);
    lock.unlock();
    operation->is_flush ? finish(*operation, error_) : complete(*operation);
    lock.lock();
  }
  core.remove_sender(*this);
  lock.unlock();
  purge_pending(nullptr, nullptr);
  protocol::List<Endpoint, Waiting>::remove(*this);
}

}  // namespace rebound::ucx
