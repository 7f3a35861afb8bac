#include "transport/receive_queue.hpp"

#include <algorithm>
#include <array>

namespace rebound::transport {

Pin* ReceiveQueue::refill(Epoch& epoch, Pins& pins) {
  // Each new link calls too, so receives that links take with them cannot empty the queue.
  if (posts_ != 0) target_ = std::min(depth_, target_ + std::max(kBatch, target_ - count_));
  Pin* lacking = nullptr;
  while (wants_refill() && !lacking) {
    std::array<ibv_sge, kBatch> segments;
    std::array<ibv_recv_wr, kBatch> requests;
    size_t count = 0;
    for (; count < kBatch; ++count) {
      Buffer& buffer = buffers_.take_for_receive();
      Pin& pin = buffer.pin->on(pins);
      if (!pin.ready()) {
        lacking = &pin;
        buffers_.give(buffer);
        break;
      }
      buffer.queue = this;
      buffer.number = ++posts_;
      posted_.push_back(buffer);
      ++count_;
      segments[count] = {reinterpret_cast<uintptr_t>(buffer.frame), protocol::kFrameSize,
                         pin.lkey()};
      requests[count] = {reinterpret_cast<uintptr_t>(&buffer), nullptr, &segments[count], 1};
      if (count > 0) requests[count - 1].next = &requests[count];
    }
    if (count == 0) break;
    if (epoch.resetting()) return nullptr;
    ibv_recv_wr* refused = nullptr;
    check(shared_ ? ibv_post_srq_recv(shared_, requests.data(), &refused)
                  : ibv_post_recv(own_, requests.data(), &refused),
          "posting receives");
  }
  return lacking;
}

void ReceiveQueue::reclaim(const std::vector<uint64_t>& ids) {
  posted_.for_each([&](Buffer& buffer) {
    if (std::ranges::find(ids, reinterpret_cast<uintptr_t>(&buffer)) == ids.end()) return;
    complete(buffer);
    buffers_.give(buffer);
  });
}

void ReceiveQueue::drain() {
  while (Buffer* buffer = posted_.front()) {
    complete(*buffer);
    buffers_.give(*buffer);
  }
  if (shared_) buffers_.gather();
}

// Hardware takes receives in the order of posting, so one that has been overtaken has been taken.
bool ReceiveQueue::worn_out() const {
  uint32_t overtaken = 0;
  posted_.for_each([&](const Buffer& buffer) { overtaken += buffer.number < newest_completed_; });
  return overtaken > depth_ / 4;
}

}  // namespace rebound::transport
