#include "transport/hns.hpp"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>

#include <array>
#include <string>

#include "transport/fork.hpp"

namespace rebound::transport::hns {
namespace {

struct Request {
  ib_uverbs_cmd_hdr header;
  uint64_t response;
  std::array<uint64_t, 2> driver;  // Zero keeps openEuler's optional features off.
};

struct Response {
  uint32_t async_fd;
  uint32_t completion_vectors;
  std::array<uint64_t, 16> driver;
};

// Where each kernel puts the page's mmap key. Upstream writes neither word.
constexpr size_t kProposalKey = 32 / sizeof(uint64_t);
constexpr size_t kOpenEulerKey = 48 / sizeof(uint64_t);

}  // namespace

bool matches(const ibv_device_attr& attributes) {
  const uint32_t part = attributes.vendor_part_id;
  return attributes.vendor_id == 0x19e5 && ((part >= 0xa222 && part <= 0xa228) || part == 0xa22f);
}

// No mapping has this offset. The driver says EINVAL to it, but checks for a reset first.
bool probe(ibv_context& context) {
  const auto offset = static_cast<off_t>(page_size() << 32);
  void* page = mmap(nullptr, page_size(), PROT_READ, MAP_SHARED, context.cmd_fd, offset);
  if (page == MAP_FAILED) return errno == EPERM || errno == EIO;
  munmap(page, page_size());
  return false;
}

// The provider hides its GET_CONTEXT response, and a file takes only one: hence a second file.
ResetPage::ResetPage(ibv_context& context) {
  const std::string path = std::string("/dev/infiniband/") + context.device->dev_name;
  const NoFork no_fork;
  Fd file(open(path.c_str(), O_RDWR | O_CLOEXEC), "opening the device for its reset page");
  Response response{};
  const Request request{{IB_USER_VERBS_CMD_GET_CONTEXT, sizeof(Request) / 4, sizeof(Response) / 4},
                        reinterpret_cast<uintptr_t>(&response),
                        {}};
  if (write(file.get(), &request, sizeof request) < 0) throw_error(errno, "GET_CONTEXT");
  Fd events(static_cast<int>(response.async_fd), "GET_CONTEXT");

  // Keys are handed out upward from one page, and this context has no other.
  const bool proposal = response.driver[kProposalKey] == page_size();
  if (!proposal && response.driver[kOpenEulerKey] != page_size()) return;
  page_ = map(page_size(), PROT_READ, MAP_SHARED, file.get(), static_cast<off_t>(page_size()));
  file_ = std::move(file);
  events_ = std::move(events);
  word_ = reinterpret_cast<const uint64_t*>(page_.get());
  healthy_ = __atomic_load_n(word_, __ATOMIC_ACQUIRE);

  // A revoked page can read like a healthy one, so the probe has to vouch for the snapshot.
  const bool looks_healthy = proposal ? healthy_ == 1 : static_cast<uint32_t>(healthy_) == 0;
  if (!looks_healthy || probe(context)) throw_error(EAGAIN, "reading the reset page");
}

}  // namespace rebound::transport::hns
