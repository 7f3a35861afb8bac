#include "recovery/links.hpp"

#include "protocol/marks.hpp"

namespace rebound::recovery {

using transport::Link;

void Links::build() {
  queues_ = std::make_unique<transport::Queues>(device_, interface_.buffers(), share_receives_);
  const std::lock_guard lock(interface_.lock());
  interface_.use(*queues_);
  running_ = true;
}

void Links::stop() {
  const std::lock_guard lock(interface_.lock());
  interface_.drop(*queues_);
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
  route_.reset();
  survivor_ = false;
}

const transport::Route& Links::find_route() try {
  if (!route_) route_ = transport::find_route(device_.epoch()->context(), port_);
  route_obstacle_.clear();
  return *route_;
} catch (const std::exception& error) {
  route_obstacle_ = error.what();
  throw;
}

Links::LinkPtr Links::create(uint64_t owner, std::optional<uint32_t> own) {
  LinkPtr link;
  if (own && !is_reserved(*own, owner)) own.reset();
  if (own && kept_.contains(*own)) link = std::move(kept_.extract(*own).mapped());
  while (!link) link = draw(own);
  const std::lock_guard lock(interface_.lock());
  queues_->add(link->end().qp, *link);
  ++links_;
  return link;
}

// Null if the number is reserved.
Links::LinkPtr Links::draw(std::optional<uint32_t> own) {
  auto link =
      std::make_unique<Link>(*queues_, interface_.buffers(), interface_.lock(), find_route());
  if (const uint32_t qp = link->end().qp; qp != own && reserved_.contains(qp)) {
    mark<"a QP number is kept for the peer that knows it">();
    kept_[qp] = std::exchange(link, nullptr);
  }
  return link;
}

// The numbers of a host that has gone could take up all the QPs, and hold up every other channel.
// Once its NIC has stopped retrying, the fresh PSN has to do, as it does between processes.
bool Links::free_kept(Time now) {
  return std::erase_if(kept_, [&](const auto& kept) {
           const auto reserved = reserved_.find(kept.first);
           if (reserved == reserved_.end()) return true;
           if (now < reserved->second.since + kRetriesOver) return false;
           reserved_.erase(reserved);
           return true;
         }) != 0;
}

void Links::vacate(uint32_t qp, uint64_t owner) {
  if (!is_reserved(qp, owner)) return;
  reserved_.erase(qp);
  if (running()) kept_.erase(qp);
}

bool Links::is_reserved(uint32_t qp, uint64_t owner) const {
  const auto reserved = reserved_.find(qp);
  return reserved != reserved_.end() && reserved->second.owner == owner;
}

// Destroy discards the QP's completions, and with them the shared receives that they would return.
std::optional<uint64_t> Links::destroy(Link& link) {
  if (running()) {
    link.flush();
    const std::lock_guard lock(interface_.lock());
    interface_.serve(false);
  }
  const bool gone = link.destroy();
  if (!gone) survivor_ = true;
  const std::lock_guard lock(interface_.lock());
  interface_.serve(false);
  queues_->remove(link.end().qp, link);
  return gone ? std::optional(++destroys_) : std::nullopt;
}

void Links::release(LinkPtr link) {
  const std::lock_guard lock(interface_.lock());
  link->drain();
  --links_;
}

bool Links::prove_stopped(bool overdue) {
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
    proven_ = destroys_;
    if (!shared) return true;
    lock.lock();
    if (!failed.empty()) shared->reclaim(failed);
    if (running_ && shared->worn_out()) queues_->fail("shared receives have been lost");
    return true;
  } catch (const std::runtime_error&) {
    if (!overdue || queues_->epoch().resetting()) throw;
    return false;
  }
}

transport::Pinning Links::fill(transport::ReceiveQueue& queue) {
  for (;;) {
    std::unique_lock lock(interface_.lock());
    transport::Pin* lacking = queues_->refill(queue);
    lock.unlock();
    if (!lacking) return transport::Pinning::kDone;
    if (const auto pinning = lacking->ensure(); pinning != transport::Pinning::kDone) {
      return pinning;
    }
  }
}

}  // namespace rebound::recovery
