#include "recovery/links.hpp"

#include "protocol/marks.hpp"

namespace rebound::recovery {

using transport::Link;

void Links::build(transport::Epoch& epoch) {
  queues_ = std::make_unique<transport::Queues>(epoch, interface_.buffers(), share_receives_,
                                                interface_.device().alarm());
  const std::lock_guard lock(interface_.lock());
  interface_.use(queues_.get());
  running_ = true;
}

void Links::stop() {
  const std::lock_guard lock(interface_.lock());
  interface_.use(nullptr);
  running_ = false;
}

void Links::destroy() {
  kept_.clear();
  if (queues_ && !survivor_) queues_->stop_receiving();
}

void Links::release() {
  if (queues_ && queues_->shared_receives()) {
    const std::lock_guard lock(interface_.lock());
    queues_->shared_receives()->drain();
  }
  queues_.reset();
  survivor_ = false;
}

Links::LinkPtr Links::create(uint64_t owner) {
  const transport::Route route =
      transport::find_route(queues_->epoch().context(), interface_.port());
  const size_t segments = interface_.device().info().max_segments;
  LinkPtr link;
  if (auto kept = kept_.extract(owner)) link = std::move(kept.mapped());
  while (!link) {
    link =
        std::make_unique<Link>(*queues_, interface_.buffers(), interface_.lock(), route, segments);
    const auto reserved = reserved_.find(link->end().qp);
    if (reserved != reserved_.end() && reserved->second != owner) {
      mark<"a QP number is kept for the peer that knows it">();
      kept_[reserved->second] = std::exchange(link, nullptr);
    }
  }
  const std::lock_guard lock(interface_.lock());
  queues_->add(link->end().qp, *link);
  return link;
}

void Links::vacate(uint32_t qp, uint64_t owner) {
  const auto reserved = reserved_.find(qp);
  if (reserved != reserved_.end() && reserved->second == owner) reserved_.erase(reserved);
  if (running()) kept_.erase(owner);
}

// Destroy discards the QP's completions, and with them the shared receives that they would return.
void Links::destroy(Link& link) {
  if (running()) {
    link.flush();
    const std::lock_guard lock(interface_.lock());
    interface_.serve(false);
  }
  if (!link.destroy()) survivor_ = true;
  const std::lock_guard lock(interface_.lock());
  interface_.serve(false);
  queues_->remove(link.end().qp, link);
}

void Links::release(LinkPtr link) {
  const std::lock_guard lock(interface_.lock());
  link->drain();
  const transport::ReceiveQueue* shared = queues_->shared_receives();
  if (running_ && shared && shared->worn_out()) queues_->fail("shared receives have been lost");
}

void Links::prove_stopped(bool overdue) {
  try {
    if (std::exchange(survivor_, false)) {
      mark<"a QP survives its destroy">();
      throw std::runtime_error("the old QP cannot be destroyed");
    }
    transport::ReceiveQueue* shared = queues_->shared_receives();
    std::unique_lock lock(interface_.lock());
    const std::vector<uint64_t> failed = shared ? shared->take_suspects() : std::vector<uint64_t>();
    lock.unlock();
    queues_->epoch().prove_working();
    if (failed.empty()) return;
    lock.lock();
    shared->reclaim(failed);
  } catch (const std::runtime_error&) {
    if (!overdue || queues_->epoch().resetting()) throw;
  }
}

transport::Pinning Links::fill(transport::ReceiveQueue& queue) {
  for (;;) {
    std::unique_lock lock(interface_.lock());
    transport::Pin* lacking = interface_.refill(queue);
    lock.unlock();
    if (!lacking) return transport::Pinning::kDone;
    if (const auto pinning = lacking->ensure(); pinning != transport::Pinning::kDone) {
      return pinning;
    }
  }
}

}  // namespace rebound::recovery
