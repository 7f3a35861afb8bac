#include "outage.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <stdexcept>
#include <system_error>

namespace emulator_test {
namespace {

void await(const std::function<bool()>& condition, const char* what) {
  if (!eventually(condition)) throw std::runtime_error(what);
}

}  // namespace

std::string logged_word(const std::string& field) {
  const char* path = std::getenv("FAULT_LOG");
  std::ifstream log(path != nullptr ? path : "");
  std::string last;
  for (std::string line; std::getline(log, line);) last = line;
  const size_t name = last.find('"' + field + "\":");
  if (name == std::string::npos) throw std::runtime_error("no " + field + " in: " + last);
  const size_t value = last.find_first_not_of('"', name + field.size() + 3);
  return last.substr(value, last.find_first_of("\",}", value) - value);
}

uint64_t logged(const std::string& field) {
  return std::stoull(logged_word(field));
}

bool in_some_reset(const std::function<bool()>& attempt) {
  return eventually([&] {
    try {
      return attempt();
    } catch (const std::system_error&) {
      return false;
    }
  });
}

int mmap_error(int fd, uint64_t page, int protection) {
  const size_t size = getpagesize();
  void* memory = mmap(nullptr, size, protection, MAP_SHARED, fd, static_cast<off_t>(page * size));
  return memory == MAP_FAILED ? errno : munmap(memory, size);
}

bool is_healthy(const Node& node) {
  return mmap_error(node.context->cmd_fd) == EINVAL;
}

bool is_gone(const Node& node) {
  ibv_device_attr attributes{};
  return ibv_query_device(node.context.get(), &attributes) == EIO;
}

ibv_port_state port_state(ibv_context* context) {
  ibv_port_attr attributes{};
  return ibv_query_port(context, 1, &attributes) == 0 ? attributes.state : IBV_PORT_NOP;
}

void start_traffic(Pair& pair) {
  for (const Node* node : {&pair.a, &pair.b}) {
    require(port_state(node->context.get()) == IBV_PORT_ACTIVE, "port");
  }
  ibv_send_wr work = pair.a.request(IBV_WR_RDMA_WRITE, 0, 0);
  work.send_flags = 0;
  pair.a.post(work);
}

void await_reset(const Node& node) {
  await([&] { return !is_healthy(node); }, "no reset came");
}

void await_port_down(const Node& node) {
  await([&] { return port_state(node.context.get()) != IBV_PORT_ACTIVE; }, "the port stayed up");
}

void await_removal(const Node& node) {
  await([&] { return is_gone(node); }, "the device was not removed");
}

void await_return(const std::string& device) {
  await([&] { return open_device(device) != nullptr; }, "the device did not return");
}

RawContext::RawContext() : fd_(open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC)) {
  require(fd_ >= 0, "open the node");
}

RawContext::~RawContext() {
  if (page_ != nullptr) munmap(page_, getpagesize());
  if (response_[0] != 0) close(static_cast<int>(response_[0] & UINT32_MAX));
  close(fd_);
}

int RawContext::get_context() {
  const struct {
    ib_uverbs_cmd_hdr header;
    void* response;
    uint64_t driver[2];
  } command{{IB_USER_VERBS_CMD_GET_CONTEXT, 8, sizeof response_ / 4}, response_.data(), {}};
  return write(fd_, &command, sizeof command) == sizeof command ? 0 : errno;
}

void RawContext::map_reset_page() {
  void* page = mmap(nullptr, getpagesize(), PROT_READ, MAP_SHARED, fd_, getpagesize());
  require(page != MAP_FAILED, "map the reset page");
  page_ = page;
}

uint64_t RawContext::reset_page() const {
  return *static_cast<const volatile uint64_t*>(page_);
}

}  // namespace emulator_test
