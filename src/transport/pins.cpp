#include "transport/pins.hpp"

#include "protocol/marks.hpp"
#include "transport/limits.hpp"
#include "transport/mappings.hpp"

namespace rebound::transport {
namespace {

using PinList = protocol::List<Pin>;
using StaleList = protocol::List<Pin, Stale>;

Pinning classify(int error, Epoch& epoch, void* address, size_t length) noexcept try {
  if (epoch.probe()) return Pinning::kLater;
  // With fork protection, libibverbs meets a hole first, and reports it as ENOMEM.
  if (error == EFAULT || error == EINVAL || has_hole(address, length)) return Pinning::kUnmapped;
  const bool limited = (error == ENOMEM || error == EPERM) && passes_locked_memory_limit(length);
  return limited ? Pinning::kOverLimit : Pinning::kLater;
} catch (const std::bad_alloc&) {
  return Pinning::kLater;
}

}  // namespace

std::string explain(Pinning failure) {
  if (failure == Pinning::kUnmapped) return "the memory is not mapped for reading and writing";
  if (failure == Pinning::kLater) return "the device is not registering memory";
  return "registering memory would pass " + locked_memory_limit();
}

// A stale registration goes now too: libibverbs counts those of each range for fork protection, and
// would not protect the next memory that is mapped here.
Pin::~Pin() {
  const std::unique_ptr<Pin> twin(twin_.load());  // Last, as a registration under way looks at it.
  std::shared_ptr<Epoch> retired;
  Mr stale;
  Pins::Guard lock(pins_.mutex_);
  // Or the sweep has it just now.
  pins_.returned_.wait(lock, [this] { return stale_mr_ || !StaleList::holds(*this); });
  if (stale_mr_) retired = pins_.retired_;
  stale = std::move(stale_mr_);
  StaleList::remove(*this);
  PinList::remove(*this);
  if (registrar_) *registrar_ = nullptr;
  pins_.deregister(std::move(mr_), lock);
}

// Interfaces under different locks can want the same twin, hence the exchange.
Pin& Pin::twin_on(Pins& pins) {
  Pin* next = twin_.load(std::memory_order_acquire);
  if (!next) {
    auto twin = std::make_unique<Pin>(pins, address_, length_, remote_);
    twin->other_device_ = pins.shared_from_this();
    if (twin_.compare_exchange_strong(next, twin.get())) return *twin.release();
  }
  return next->on(pins);
}

// If that device is short of room too, a channel could go back and forth for ever.
bool Pin::can_wait_for_twin() const {
  const Pin* twin = twin_.load(std::memory_order_acquire);
  return twin && ((twin->ready() && !twin->pins_.twin_over_limit()) || twin->can_wait_for_twin());
}

Pinning Pin::ensure() {
  if (ready()) return Pinning::kDone;
  Pins::Guard lock(pins_.mutex_);
  return pins_.add(*this, lock);
}

void Pin::request() {
  const std::lock_guard lock(pins_.mutex_);
  pins_.requested_.push_back_once(*this);
  if (!pins_.has_requests_.exchange(true)) pins_.alarm_.raise();
}

Pinning Pin::failure() const {
  const std::lock_guard lock(pins_.mutex_);
  return failed_in_ == pins_.round_ ? failure_ : Pinning::kLater;
}

void Pins::begin_epoch(std::shared_ptr<Epoch> epoch) {
  const std::lock_guard lock(mutex_);
  epoch_ = std::move(epoch);
}

void Pins::leave_epoch(bool retire) {
  sweep();
  Guard lock(mutex_);
  const std::shared_ptr<Epoch> epoch = std::move(epoch_);
  returned_.wait(lock, [this] { return calls_ == 0; });
  std::vector<Mr> mrs = std::exchange(abandoned_, {});
  while (Pin* pin = registered_.pop_front()) {
    pin->hint_.store({});
    if (retire) {
      pin->stale_mr_ = std::move(pin->mr_);
      stale_.push_back(*pin);
    } else {
      mrs.push_back(std::move(pin->mr_));
    }
  }
  if (!stale_.empty()) retired_ = epoch;
  needs_sweeping_ = !stale_.empty();
  lock.unlock();
}

void Pins::sweep(size_t most) {
  Guard lock(mutex_);
  std::shared_ptr<Epoch> retired = retired_;
  std::vector<Mr> mrs;
  StaleList slice;
  while (mrs.size() < most && !stale_.empty()) {
    mrs.push_back(std::move(stale_.front()->stale_mr_));
    slice.push_back(stale_.take_front());
  }
  const bool more = !stale_.empty();
  if (!more) retired_.reset();
  lock.unlock();
  mrs.clear();
  retired.reset();
  needs_sweeping_ = more;
  lock.lock();
  while (!slice.empty()) slice.take_front();
  returned_.notify_all();
}

// It stops at a busy device, as each further call might block too.
bool Pins::serve() {
  Guard lock(mutex_);
  ++round_;
  has_requests_ = false;
  bool all = true;
  PinList turn;
  turn.splice(requested_);
  while (Pin* pin = turn.pop_front()) {
    const Pinning result = add(*pin, lock);
    all = all && result == Pinning::kDone;
    if (result == Pinning::kLater) break;
  }
  // Those that have had no turn come first next time.
  while (Pin* pin = turn.back()) {
    PinList::remove(*pin);
    if (running()) requested_.push_front(*pin);
  }
  return all;
}

template <class Call>
void Pins::call_device(Guard& lock, Call call) {
  ++calls_;
  lock.unlock();
  call();
  lock.lock();
  if (--calls_ == 0) returned_.notify_all();
}

Pinning Pins::add(Pin& wanted, Guard& lock) {
  if (wanted.mr_) return Pinning::kDone;
  if (!running() || wanted.registrar_) return Pinning::kLater;
  Epoch& epoch = *epoch_;
  void* const address = wanted.address_;
  const size_t length = wanted.length_;
  // No relaxed ordering: a tail frame's arrival must prove that the WRITE before it is placed.
  const unsigned access = IBV_ACCESS_LOCAL_WRITE |
                          (wanted.remote_ ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0);
  Pin* pin = &wanted;
  pin->registrar_ = &pin;
  Mr mr;
  Pinning result = Pinning::kDone;
  call_device(lock, [&] {
    mr.reset(ibv_reg_mr(&epoch.pd(), address, length, access));
    if (!mr) result = classify(errno, epoch, address, length);
  });

  if (!pin) {
    mark<"a registration under way is cancelled">();
    deregister(std::move(mr), lock);
    return Pinning::kDone;
  }
  pin->registrar_ = nullptr;
  if (!mr) {
    // Each device's pin is charged. What may fit once fails nothing: it can wait for that device.
    if (result == Pinning::kOverLimit && (pin->other_device_ || pin->can_wait_for_twin())) {
      result = Pinning::kLater;
      twin_over_limit_ = true;
    }
    pin->failed_in_ = round_;
    return pin->failure_ = result;
  }
  PinList::remove(*pin);
  registered_.push_back(*pin);
  pin->lkey_ = mr->lkey;
  pin->hint_.store({epoch.id(), mr->rkey}, std::memory_order_release);
  pin->mr_ = std::move(mr);
  return result;
}

// During a reset, deregistering blocks for seconds and then fails in silence.
void Pins::deregister(Mr mr, Guard& lock) {
  if (!mr) return;
  if (running()) return call_device(lock, [&] { mr.reset(); });
  mark<"deregistering waits for the end of the reset">();
  abandoned_.push_back(std::move(mr));
}

}  // namespace rebound::transport
