#include "transport/pins.hpp"

#include <linux/capability.h>
#include <sys/resource.h>

#include <fstream>

namespace rebound::transport {
namespace {

rlim_t locked_memory_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

// A busy device says ENOMEM too, so this repeats the kernel's own test.
bool would_pass_limit(size_t length) {
  uint64_t pinned_kib = 0;
  uint64_t capabilities = 0;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> std::dec >> pinned_kib;
    if (word == "CapEff:") status >> std::hex >> capabilities;
  }
  // The capability counts only in the first user namespace, which maps every id.
  uint64_t mapped = UINT32_MAX;
  std::ifstream("/proc/self/uid_map") >> mapped >> mapped >> mapped;
  const bool exempt = (capabilities >> CAP_IPC_LOCK & 1) != 0 && mapped == UINT32_MAX;
  return !exempt && pinned_kib * 1024 + length + 2 * page_size() > locked_memory_limit();
}

// With fork protection, libibverbs meets a hole first, and reports it as ENOMEM.
bool has_hole(void* address, size_t length) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) % page_size();
  return msync(static_cast<std::byte*>(address) - offset, offset + length, MS_ASYNC) != 0;
}

Pinning classify(int error, void* address, size_t length) {
  if (error == EFAULT || error == EINVAL || has_hole(address, length)) return Pinning::kUnmapped;
  const bool limited = (error == ENOMEM || error == EPERM) && would_pass_limit(length);
  return limited ? Pinning::kOverLimit : Pinning::kLater;
}

}  // namespace

std::string explain(Pinning failure) {
  if (failure == Pinning::kUnmapped) return "the memory is not mapped for reading and writing";
  if (failure == Pinning::kLater) return "the device is not registering memory";
  return "registering memory would pass the locked-memory limit of " +
         std::to_string(locked_memory_limit() / 1024) + " KiB (ulimit -l)";
}

Pin::~Pin() {
  pins_.remove(*this);
}

void Pins::begin_epoch(Epoch& epoch) {
  const std::lock_guard lock(mutex_);
  epoch_ = &epoch;
}

void Pins::end_epoch() {
  const std::lock_guard lock(mutex_);
  epoch_ = nullptr;
  abandoned_.clear();
  while (Pin* pin = registered_.pop_front()) {
    pin->hint_.store({});
    pin->mr_.reset();
  }
}

Pinning Pins::add(Pin& pin) {
  const std::lock_guard lock(mutex_);
  if (pin.mr_) return Pinning::kDone;
  if (!epoch_ || epoch_->resetting()) return Pinning::kLater;
  // No relaxed ordering: a tail frame's arrival must prove that the WRITE before it is placed.
  const unsigned access =
      IBV_ACCESS_LOCAL_WRITE | (pin.remote_ ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0);
  pin.mr_.reset(ibv_reg_mr(&epoch_->pd(), pin.address_, pin.length_, access));
  if (!pin.mr_) {
    const int error = errno;
    return epoch_->probe() ? Pinning::kLater : classify(error, pin.address_, pin.length_);
  }
  registered_.push_back(pin);
  pin.lkey_ = pin.mr_->lkey;
  pin.hint_.store({epoch_->id(), pin.mr_->rkey}, std::memory_order_release);
  return Pinning::kDone;
}

void Pins::remove(Pin& pin) {
  const std::lock_guard lock(mutex_);
  protocol::List<Pin>::remove(pin);
  // During a reset, deregistering blocks for seconds and then fails in silence.
  if (pin.mr_ && epoch_->resetting()) abandoned_.push_back(std::move(pin.mr_));
  pin.mr_.reset();
}

}  // namespace rebound::transport
