#include "driver/software_flush.hpp"

#include <cerrno>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "nic/fabric.hpp"
#include "nic/watchers.hpp"

namespace hns_emu {
namespace {

enum class Role { kSend, kReceive, kShared };

struct Posted {
  uint64_t id;
  bool signalled;
  size_t slot;  // in an SRQ
};

struct Slot {
  uint64_t id;  // of its latest request
  bool in_use;
};

struct Queue {
  uint32_t number;  // what its completions carry as the QP number
  uint32_t cq = kNone;
  std::deque<Posted> posted;
  std::vector<Slot> slots;  // of an SRQ
  uint64_t taken = 0;
  bool dropped = false;
};

std::mutex mutex;

/// By the object's serial. Never destroyed, as programs use verbs while they exit.
auto& queues() {
  static auto& all = *new std::map<std::pair<uint64_t, Role>, Queue>;
  return all;
}

Queue& shared_queue(const Srq& srq) {
  Queue& queue = queues()[{srq.serial, Role::kShared}];
  queue.number = slot_of(srq);
  queue.slots.resize(srq.queue.ring.depth);
  return queue;
}

/// An error leaves the opcode undefined, so any queue may then be meant.
bool may_come_from(const ibv_wc& completion, Role role, const Queue& queue) {
  return (role == Role::kShared || queue.number == completion.qp_num) &&
         (completion.status != IBV_WC_SUCCESS ||
          ((completion.opcode & IBV_WC_RECV) == 0) == (role == Role::kSend));
}

}  // namespace

void track_queues(const Qp& qp) {
  const std::lock_guard lock(mutex);
  queues()[{qp.serial, Role::kSend}] = {qp.number, qp.send_cq};
  queues()[{qp.serial, Role::kReceive}] = {qp.number, qp.receive_cq};
  if (qp.srq != kNone) shared_queue(fabric().srqs[qp.srq]).cq = qp.receive_cq;
}

void forget_queues(const Qp& qp) {
  if (qp.send_cq == qp.receive_cq) {
    offend(Offence::kMemory, own_pid(),
           "destroyed QP %u, which has one CQ for both directions: openEuler's provider keeps it "
           "on that CQ's list, and uses it after it is freed",
           qp.number);
  }
  const std::lock_guard lock(mutex);
  for (const Role role : {Role::kSend, Role::kReceive}) queues().erase({qp.serial, role});
}

void forget_queues(const Srq& srq) {
  const std::lock_guard lock(mutex);
  queues().erase({srq.serial, Role::kShared});
}

void track_posts(const Qp& qp, const ibv_send_wr* first, const ibv_send_wr* end) {
  const std::lock_guard lock(mutex);
  Queue& queue = queues()[{qp.serial, Role::kSend}];
  for (; first != end; first = first->next) {
    const bool signalled = qp.signals_all || (first->send_flags & IBV_SEND_SIGNALED) != 0;
    queue.posted.push_back({first->wr_id, signalled});
  }
}

void track_posts(const Qp& qp, const ibv_recv_wr* first, const ibv_recv_wr* end) {
  const std::lock_guard lock(mutex);
  Queue& queue = queues()[{qp.serial, Role::kReceive}];
  for (; first != end; first = first->next) queue.posted.push_back({first->wr_id, true});
}

void track_posts(const Srq& srq, const ibv_recv_wr* first, const ibv_recv_wr* end) {
  const std::lock_guard lock(mutex);
  Queue& queue = shared_queue(srq);
  for (; first != end; first = first->next) {
    // The provider frees the slot of a destroyed QP's CQE with no completion to show for it.
    if (queue.posted.size() == queue.slots.size()) {
      queue.slots[queue.posted.front().slot].in_use = false;
      queue.posted.pop_front();
    }
    const auto slot = std::ranges::find(queue.slots, false, &Slot::in_use);
    *slot = {first->wr_id, true};
    queue.posted.push_back({first->wr_id, true, static_cast<size_t>(slot - queue.slots.begin())});
  }
}

void track_completion(const Cq& cq, const ibv_wc& completion) {
  const std::lock_guard lock(mutex);
  for (auto& [key, queue] : queues()) {
    const Role role = key.second;
    if (queue.cq != slot_of(cq) || !may_come_from(completion, role, queue)) continue;
    const auto found = std::ranges::find_if(queue.posted, [&](const Posted& request) {
      return request.id == completion.wr_id &&
             (request.signalled || completion.status != IBV_WC_SUCCESS);
    });
    if (found == queue.posted.end()) continue;
    if (role == Role::kShared) queue.slots[found->slot].in_use = false;
    queue.posted.erase(role == Role::kShared ? found : queue.posted.begin(), found + 1);
    ++queue.taken;
    return;
  }
}

int make_up_completions(const Cq& cq, int most, ibv_wc* completions) {
  const std::lock_guard lock(mutex);
  int count = 0;
  for (auto& [key, queue] : queues()) {
    if (queue.cq != slot_of(cq) || count == most) continue;
    queue.dropped = queue.dropped || queue.posted.empty();
    for (; !queue.dropped && !queue.posted.empty() && count < most; ++count) {
      // An SRQ's position is taken for a slot, which may hold a request that is long done.
      completions[count].wr_id = key.second == Role::kShared
                                     ? queue.slots[queue.taken++ % queue.slots.size()].id
                                     : queue.posted.front().id;
      completions[count].status = IBV_WC_WR_FLUSH_ERR;
      completions[count].qp_num = queue.number;
      queue.posted.pop_front();
    }
  }
  return count;
}

int refuse_extended_poll() {
  offend(Offence::kMemory, own_pid(),
         "called ibv_start_poll in a reset: openEuler's provider then writes through a pointer "
         "that may be null");
  return ENOENT;
}

}  // namespace hns_emu
