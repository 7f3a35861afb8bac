#include "transport/handles.hpp"

#include "transport/fork.hpp"
#include "transport/limits.hpp"

namespace rebound::transport {

void throw_error(int error, const char* what) {
  const std::string limit = limit_behind(error);
  if (!limit.empty()) throw LimitError(error, std::generic_category(), what + (" met " + limit));
  throw std::system_error(error, std::generic_category(), what);
}

void Closer::operator()(ibv_context* context) const {
  const NoFork no_fork;
  no_fork.forget(context->cmd_fd);
  no_fork.forget(context->async_fd);
  ibv_close_device(context);
}

void Closer::operator()(ibv_comp_channel* channel) const {
  const NoFork no_fork;
  no_fork.forget(channel->fd);
  ibv_destroy_comp_channel(channel);
}

Context open_device(ibv_device& device) {
  const NoFork no_fork;
  Context context(checked(ibv_open_device(&device), "ibv_open_device"));
  no_fork.hide(context->cmd_fd);
  no_fork.hide(context->async_fd);
  return context;
}

CompChannel create_comp_channel(ibv_context& context) {
  const NoFork no_fork;
  CompChannel channel(checked(ibv_create_comp_channel(&context), "ibv_create_comp_channel"));
  no_fork.hide(channel->fd);
  return channel;
}

Fd::Fd(int fd, const char* what) : fd_(fd) {
  if (fd < 0) throw_error(errno, what);
  NoFork().hide(fd);
}

Fd::~Fd() {
  if (fd_ < 0) return;
  const NoFork no_fork;
  no_fork.forget(fd_);
  close(fd_);
}

}  // namespace rebound::transport
