#include "transport/interface.hpp"

#include "protocol/marks.hpp"

namespace rebound::transport {

std::shared_ptr<Channel> Interface::channel_to(const protocol::InterfaceAddress& far) {
  static std::atomic<uint64_t> last_generation = 0;
  if (const auto found = channels_.find(far.token); found != channels_.end()) return found->second;
  // The program's word for the address goes before a caller's.
  const auto unspoken = unspoken_.find(far.token);
  const Sender* first = unspoken != unspoken_.end() ? unspoken->second.front() : nullptr;
  auto channel = std::make_shared<Channel>(*this, first ? first->far : far, ++last_generation);
  channels_.emplace(far.token, channel);
  if (!first) return channel;
  while (Sender* sender = unspoken->second.pop_front()) channel->attach(*sender);
  unspoken_.erase(unspoken);
  return channel;
}

void Interface::add_sender(Sender& sender, const protocol::InterfaceAddress& far) {
  sender.far = far;
  const auto found = channels_.find(far.token);
  found != channels_.end() ? found->second->attach(sender) : unspoken_[far.token].push_back(sender);
}

void Interface::remove_sender(Sender& sender) {
  protocol::List<Sender, Attached>::remove(sender);
  protocol::List<Sender, Failing>::remove(sender);
  const std::shared_ptr<Channel> channel = std::move(sender.channel);
  if (!channel) {
    if (unspoken_.at(sender.far.token).empty()) unspoken_.erase(sender.far.token);
  } else if (channel.use_count() == 2 && channel->is_unused()) {
    forget(*channel);  // But for the table, nobody holds it: recovery has never seen it.
  }
}

int Interface::discard(Queues& queues, int count) {
  if (count < 0) queues.fail("ibv_poll_cq failed");
  mark<"completions read during a reset are discarded">();
  return 0;
}

int Interface::poll_sends(Queues& queues) {
  Completions completions;
  const int count = poll_cq(queues, queues.send_cq(), completions);
  for (int i = 0; i < count; ++i) on_sent(queues, completions[i]);
  return count;
}

void Interface::use(Queues& queues) {
  sole_ = queues_.empty() ? &queues : nullptr;
  queues_.push_back(queues);
}

void Interface::drop(Queues& queues) {
  protocol::List<Queues>::remove(queues);
  sole_ = queues_.front() == queues_.back() ? queues_.front() : nullptr;
}

void Interface::poll_each() {
  queues_.for_each([this](Queues& queues) { poll(queues); });
}

// It ends, as nothing is posted meanwhile.
void Interface::poll_all() {
  queues_.for_each([this](Queues& queues) {
    for (bool more = true; more;) {
      more = poll_receives(queues) == kPollBatch;
      more = poll_sends(queues) == kPollBatch || more;
    }
  });
}

void Interface::probe() const {
  queues_.for_each([](const Queues& queues) { queues.epoch().probe(); });
}

bool Interface::needs_timer() const {
  bool needed = !active_.empty();
  queues_.for_each([&](const Queues& queues) { needed = needed || queues.wants_refill(); });
  return needed;
}

void Interface::on_receive_error(Queues& queues, const ibv_wc& completion, Channel* channel) {
  // openEuler's provider makes these up in a reset, with ids of buffers that the NIC still has.
  if (ReceiveQueue* shared = queues.shared_receives()) shared->suspect(completion.wr_id);
  if (!channel) return;
  channel->break_link(std::string("a receive failed: ") + ibv_wc_status_str(completion.status));
}

void Interface::on_sent(Queues& queues, const ibv_wc& completion) {
  const Link* link = queues.find(completion.qp_num);
  if (!link || !link->last_channel()) return;
  if (completion.status != IBV_WC_SUCCESS) {
    link->last_channel()->on_send_error(*link, completion.status, completion.wr_id);
  } else if (link->channel()) {
    link->channel()->on_sent(completion.wr_id);
  } else {
    mark<"a send completes on a stopped link">();
  }
}

void Interface::settle() {
  while (Channel* channel = due_.pop_front()) channel->settle();
}

void Interface::settle_or_spare() {
  protocol::List<Channel, Due> spared;
  while (Channel* channel = due_.pop_front()) {
    if (!channel->settle_after_poll()) spared.push_back_once(*channel);
  }
  due_.splice(spared);
}

void Interface::replenish(Queues& queues) {
  queues.consumed = 0;
  if (!queues.wants_refill()) return;
  if (Pin* lacking = queues.refill(*queues.shared_receives())) lacking->request();
}

void Interface::on_pins_served() {
  protocol::List<Channel, Unpinned> turn;
  turn.splice(unpinned_);
  while (Channel* channel = turn.pop_front()) channel->on_pins_served();
  settle();
  replenish();
}

void Interface::tick(Time now) {
  tick_at_ = kNever;  // A request that the program never took up would bring back an old time.
  queues_.for_each([this](Queues& queues) {
    poll_receives(queues);
    poll_sends(queues);
  });
  active_.for_each([&](Channel& channel) {
    if (!channel.tick(now, timeout_)) protocol::List<Channel, Active>::remove(channel);
  });
  replenish();
}

// Arming and then polling leaves no gap in which a completion could go unseen.
void Interface::serve(bool wait) {
  if (wait) queues_.for_each([](Queues& queues) { queues.arm(); });
  poll_all();
  settle();
  replenish();
}

bool Interface::arm() {
  if (news_) return false;
  event_.clear();
  serve(true);
  if (news_) return false;
  armed_ = true;
  return true;
}

void Interface::rouse() {
  dozing_ = false;
  device_.alarm().raise();
}

void Interface::wake_program() {
  armed_ = false;
  event_.raise();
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
