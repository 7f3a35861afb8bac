#pragma once

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

// Owners for what verbs and the kernel hand out. Off the fast path, failures are exceptions.
namespace rebound::transport {

// A failure that comes of a limit on the process, and names it.
struct LimitError : std::system_error {
  using system_error::system_error;
};

[[noreturn]] void throw_error(int error, const char* what);

// For calls that return an error number.
inline void check(int error, const char* what) {
  if (error != 0) throw_error(error > 0 ? error : errno, what);
}

// For calls that return null and set errno.
template <class T>
T* checked(T* handle, const char* what) {
  if (!handle) throw_error(errno, what);
  return handle;
}

// Success proves nothing during a reset: see Epoch::prove_working().
template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};

// A queue that survives its destroy can still raise events, which must not lead to its owner.
template <auto Destroy, auto Owner>
struct QueueDestroyer {
  template <class T>
  void operator()(T* queue) const {
    queue->*Owner = nullptr;
    Destroy(queue);
  }
};

// For what has descriptors, which a forked child does not keep.
struct Closer {
  void operator()(ibv_context* context) const;
  void operator()(ibv_comp_channel* channel) const;
};

using DeviceList = std::unique_ptr<ibv_device*[], Destroyer<ibv_free_device_list>>;
using Context = std::unique_ptr<ibv_context, Closer>;
using Pd = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using Mr = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using CompChannel = std::unique_ptr<ibv_comp_channel, Closer>;
using Cq = std::unique_ptr<ibv_cq, QueueDestroyer<ibv_destroy_cq, &ibv_cq::cq_context>>;
using Srq = std::unique_ptr<ibv_srq, QueueDestroyer<ibv_destroy_srq, &ibv_srq::srq_context>>;
using Qp = std::unique_ptr<ibv_qp, QueueDestroyer<ibv_destroy_qp, &ibv_qp::qp_context>>;

Context open_device(ibv_device& device);
CompChannel create_comp_channel(ibv_context& context);

// A forked child does not keep it. Hold a NoFork across the opening call to leave no gap.
class Fd {
 public:
  Fd() = default;
  // Takes what a system call returned.
  Fd(int fd, const char* what);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

struct Unmapper {
  size_t length;
  void operator()(std::byte* address) const { munmap(address, length); }
};
using Mapping = std::unique_ptr<std::byte, Unmapper>;

inline Mapping map(size_t length, int protection, int flags, int fd = -1, off_t offset = 0) {
  void* address = mmap(nullptr, length, protection, flags, fd, offset);
  if (address == MAP_FAILED) throw_error(errno, "mmap");
  return Mapping(static_cast<std::byte*>(address), Unmapper{length});
}

inline size_t page_size() {
  return static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace rebound::transport
