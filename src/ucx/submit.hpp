#pragma once

#include "transport/send.hpp"
#include "ucx/iface.hpp"

namespace rebound::ucx {

transport::Channel& Endpoint::used_channel() {
  if (!channel) [[unlikely]] {
    start_channel();
  }
  return *channel;
}

template <class Start>
ucs_status_t Endpoint::submit(Start start) {
  if (!would_overtake()) [[likely]] {
    const std::lock_guard lock(owner_.core().lock());
    if (fences_ != owner_.fences()) [[unlikely]] {
      apply_fence();
    }
    if (start(used_channel())) [[likely]] {
      has_turn_ = false;
      return UCS_OK;
    }
  }
  return error_ != UCS_OK ? error_ : UCS_ERR_NO_RESOURCE;
}

template <class Start>
ucs_status_t Endpoint::submit(uct_completion_t* completion, Start start) {
  const auto recycle = [this](Operation* unused) { owner_.recycle(*unused); };
  std::unique_ptr<Operation, decltype(recycle)> operation(&owner_.new_operation(), recycle);
  operation->endpoint = this;
  operation->completion = completion;
  const ucs_status_t status =
      submit([&](transport::Channel& used) { return start(used, *operation); });
  if (status != UCS_OK) return status;
  operations_.push_back(*operation.release());
  return UCS_INPROGRESS;
}

}  // namespace rebound::ucx
