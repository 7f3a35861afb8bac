#include "transport/interface.hpp"

#include "protocol/marks.hpp"

namespace rebound::transport {

std::shared_ptr<Channel> Interface::channel_to(const protocol::InterfaceAddress& far) {
  static std::atomic<uint64_t> last_generation = 0;
  std::shared_ptr<Channel>& channel = channels_[far.token];
  if (!channel) channel = std::make_shared<Channel>(*this, far, ++last_generation);
  return channel;
}

// Asking again afterwards discards whatever was read after the reset began.
int Interface::poll_cq(ibv_cq* cq, ibv_wc* completions) {
  if (!queues_->usable()) return 0;
  const int count = ibv_poll_cq(cq, kPollBatch, completions);
  if (count == 0) return 0;
  if (count < 0) queues_->fail("ibv_poll_cq failed");
  if (queues_->usable()) return count;
  mark<"completions read during a reset are discarded">();
  return 0;
}

bool Interface::poll(bool thoroughly) {
  if (!queues_) return false;
  std::array<ibv_wc, kPollBatch> completions;
  const int received = poll_cq(queues_->receive_cq(), completions.data());
  for (int i = 0; i < received; ++i) on_received(completions[i]);
  if (!thoroughly && !queues_->expects_send_completions()) return received == kPollBatch;
  const int sent = poll_cq(queues_->send_cq(), completions.data());
  for (int i = 0; i < sent; ++i) on_sent(completions[i]);
  return received == kPollBatch || sent == kPollBatch;
}

// It ends, as nothing is posted meanwhile.
void Interface::poll_all() {
  while (poll(true)) {
  }
}

void Interface::on_received(const ibv_wc& completion) {
  const Link* link = queues_->find(completion.qp_num);
  Channel* channel = link ? link->channel() : nullptr;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    // openEuler's provider makes these up in a reset, with ids of buffers that the NIC still has.
    if (ReceiveQueue* shared = queues_->shared_receives()) shared->suspect(completion.wr_id);
    if (!channel) return;
    channel->break_link(std::string("a receive failed: ") + ibv_wc_status_str(completion.status));
    return;
  }
  Buffer& buffer = *reinterpret_cast<Buffer*>(completion.wr_id);
  buffer.queue->complete(buffer);
  unsettled_ = true;
  if (!channel) mark<"a frame arrives on a stopped link">();
  if (!channel || !channel->receive(buffer, completion.byte_len)) buffers_.give(buffer);
}

void Interface::on_sent(const ibv_wc& completion) {
  const Link* link = queues_->find(completion.qp_num);
  if (!link || !link->last_channel()) return;
  if (completion.status != IBV_WC_SUCCESS) {
    link->last_channel()->on_send_error(*link, completion.status, completion.wr_id);
  } else if (link->channel()) {
    link->channel()->on_sent(completion.wr_id);
  } else {
    mark<"a send completes on a stopped link">();
  }
}

Pin* Interface::refill(ReceiveQueue& queue) {
  if (!queues_ || !queues_->usable()) return nullptr;
  try {
    return queue.refill(queues_->epoch());
  } catch (const std::exception&) {
    queues_->fail("posting receives failed");
    return nullptr;
  }
}

void Interface::settle() {
  while (Channel* channel = due_.pop_front()) channel->settle();
  if (!std::exchange(unsettled_, false) || !wants_refill()) return;
  if (Pin* lacking = refill(*queues_->shared_receives())) lacking->request();
}

void Interface::on_pins_served() {
  protocol::List<Channel, Unpinned> turn;
  while (Channel* channel = unpinned_.pop_front()) turn.push_back(*channel);
  while (Channel* channel = turn.pop_front()) channel->on_pins_served();
  unsettled_ = true;
  settle();
}

void Interface::tick(Time now) {
  tick_at_ = kNever;  // A request that the program never took up would bring back an old time.
  poll(true);
  active_.for_each([&](Channel& channel) {
    if (!channel.tick(now, timeout_)) protocol::List<Channel, Active>::remove(channel);
  });
  unsettled_ = true;
}

// Arming and then polling leaves no gap in which a completion could go unseen.
void Interface::serve(bool wait) {
  if (wait && queues_) queues_->arm();
  poll_all();
  settle();
}

bool Interface::arm() {
  if (news_) return false;
  event_.clear();
  serve(true);
  if (news_) return false;
  armed_ = true;
  return true;
}

void Interface::notice(Channel& channel) {
  noticed_.push_back_once(channel);
  has_notices_ = true;
  device_.alarm().raise();
}

Channel* Interface::take_noticed() {
  Channel* channel = noticed_.pop_front();
  if (!channel) has_notices_ = false;
  return channel;
}

void Interface::forget(Channel& channel) {
  protocol::List<Channel, Due>::remove(channel);
  protocol::List<Channel, Active>::remove(channel);
  protocol::List<Channel, Noticed>::remove(channel);
  protocol::List<Channel, Unpinned>::remove(channel);
  inbox_.for_each([&](Buffer& frame) {
    if (frame.channel == &channel) frame.channel = nullptr;
  });
  channels_.erase(channel.far().token);
}

}  // namespace rebound::transport
