// A device's faults, and the stages of a reset.
#include <algorithm>
#include <cstdio>

#include "model/nic.hpp"

namespace sim {
namespace {

using Page = Options::Page;
using Stage = Device::Stage;

uint64_t page_value(Page page, bool healthy) {
  if (page == Page::kFreed) return healthy ? 0 : 1;
  if (!healthy) return 0;
  return page == Page::kProposal ? 1 : 0xffffffff00000000;
}

// 10.0.0.7 is host 7's first NIC. Its second is 10.1.0.7, or in another subnet 11.1.0.7.
rebound::protocol::Ip next_gid(const Host& host, size_t subnet) {
  rebound::protocol::Ip gid = host.address;
  gid[12] = static_cast<uint8_t>(10 + subnet);
  gid[13] = static_cast<uint8_t>(host.devices.size());
  return gid;
}

}  // namespace

void raise_event(Context& context, const ibv_async_event& event, const Object* about) {
  if (!context.destroyed) context.async->push({event, about});
}

void Fabric::watch(std::span<const std::byte> memory, Watcher& watcher) {
  const auto begin = reinterpret_cast<uintptr_t>(memory.data());
  watched_[begin + memory.size()] = {begin, &watcher};
}

Watcher* Fabric::watcher_of(uint64_t address) const {
  const auto found = watched_.upper_bound(address);
  return found != watched_.end() && found->second.first <= address ? found->second.second : nullptr;
}

void Cq::push(const Completion& completion) {
  if (broken || destroyed) return;
  if (ring.size() == static_cast<size_t>(cqe)) return fail();
  ring.push_back(completion);
  home->process->nudge();
  if (std::exchange(armed, false)) static_cast<CompletionChannel*>(channel)->file->push(this);
}

void Cq::fail() {
  broken = true;
  raise_event(*home, {{.cq = this}, IBV_EVENT_CQ_ERR}, this);
}

Device::Device(Fabric& on, Host& in)
    : fabric(on),
      host(in),
      subnet(on.options.wiring == Options::Wiring::kFlat ? 0 : in.devices.size()),
      gid(next_gid(in, subnet)),
      guid(on.devices.size() + 1),
      name(in.name + ".nic" + std::to_string(in.devices.size())),
      index_(static_cast<int>(in.devices.size())) {
  fabric.devices[gid] = this;
  host.devices.push_back(this);
  begin_life();
}

void Device::begin_life() {
  Life& next = lives_.emplace_back();
  next.nic = this;
  next.page = page_value(fabric.options.page, true);
  std::snprintf(next.name, sizeof next.name, "hns_%d", index_);
  std::snprintf(next.dev_name, sizeof next.dev_name, "uverbs%d", index_);
}

bool Device::is_wired_to(const Device& other) const {
  return subnet == other.subnet || fabric.options.wiring != Options::Wiring::kIsolated;
}

bool Device::is_open_in(const Process& process) const {
  return std::ranges::find(files, &process, &File::owner) != files.end();
}

bool Device::hears(const Device& from) const {
  if (!has_carrier() || !from.has_carrier() || !is_wired_to(from) || !has_path_to(from))
    return false;
  return now() >= deaf_until || (deaf_to ? deaf_to != &from : &from == this);
}

bool Device::reset(const Reset& plan) {
  if (failing() || stage == Stage::kRemoved) return false;
  if (stage == Stage::kArriving || !has_carrier()) mark<"sim: a new device vanishes again">();
  plan_ = plan;
  enter(dice().pick({Stage::kSick, Stage::kSick, Stage::kSick, Stage::kDown, Stage::kResetting}));
  return true;
}

void Device::enter(Stage next) {
  constexpr std::array kNames{"is up",
                              "begins to lose what it acknowledges",
                              "is down (A)",
                              "resets (B)",
                              "has reset (C)",
                              "is removed (D)",
                              "is listed again (E)"};
  SIM_TRACE("%s %s", name.c_str(), kNames[static_cast<size_t>(next)]);
  const bool was_resetting = resetting();
  stage = next;
  if (resetting() && !was_resetting) go_down();
  if (stage == Stage::kRemoved) disassociate();
  if (stage == Stage::kArriving) {
    if (plan_.renames) index_ += 16;
    begin_life();
    announce(Topic::kDevices, now());
  }
  if (stage == Stage::kUp) {
    flap_port(dice().spread(1us, plan_.length / 2));
    if (plan_.renames) move_gid(dice().spread(1us, plan_.length));
    return;
  }

  const Duration share =
      stage == Stage::kSick ? dice().spread(1us, 500us) : plan_.length / (3 + dice().below(12));
  const bool lingers = stage == plan_.lingers_in;
  // Nothing could show that a hung NIC has stopped, so nobody can be blamed if it has not.
  if (lingers && failing()) scheduler().after(share, [this] { stop_dma(); });
  stage_ends = now() + share + (lingers ? plan_.linger : 0s);
  scheduler().after(stage_ends - now(), [this, due = stage_ends] {
    if (stage_ends != due) return;
    enter(stage == Stage::kArriving ? Stage::kUp : static_cast<Stage>(static_cast<int>(stage) + 1));
  });
}

void Device::go_down() {
  life().page = page_value(fabric.options.page, false);
  life().page_changed = fabric.options.page != Page::kNone;
  for (Context* context : life().contexts) context->process->nudge();
  if (fabric.options.fatal_early) tell_all(IBV_EVENT_DEVICE_FATAL);
  if (fabric.options.port_events) tell_all(IBV_EVENT_PORT_ERR);
}

void Device::stop_dma() {
  for (Qp* qp : life().qps) {
    if (qp) qp->last_gasp();
  }
  life().dma = false;
}

void Device::disassociate() {
  stop_dma();
  Life& old = life();
  old.removed = true;
  // The kernel destroys every object, whatever its process still holds.
  for (Context* context : old.contexts)
    context->process->pinned -= std::exchange(context->pinned, 0);
  if (fabric.options.page == Page::kFreed) {
    old.page = page_value(Page::kFreed, true);
    old.page_changed = false;
  }
  // EIO begins before the event is queued.
  scheduler().after(dice().spread(1us, 1ms), [&old] {
    for (Context* context : old.contexts) {
      raise_event(*context, {{}, IBV_EVENT_DEVICE_FATAL}, nullptr);
    }
    for (CompletionChannel* channel : old.channels) {
      channel->file->broken = true;
      channel->file->notify();
    }
  });
}

void Device::announce(Topic topic, Time at) {
  if (!fabric.options.announces) return;
  scheduler().after(at - now(), [this, topic] { host.announce(topic, true); });
  if (!dice().one_in(fabric.options.false_news_odds)) return;
  scheduler().after(dice().spread(1us, 20ms), [this] {
    host.announce(dice().pick({Topic::kDevices, Topic::kPorts}), dice().one_in(2));
  });
}

void Device::tell_all(ibv_event_type type) {
  for (Context* context : life().contexts) raise_event(*context, {{.port_num = 1}, type}, nullptr);
}

void Device::flap_port(Duration length) {
  port_down_until = std::max(port_down_until, now() + length);
  announce(Topic::kPorts, now());
  announce(Topic::kPorts, port_down_until);
  if (fabric.options.port_events) tell_all(IBV_EVENT_PORT_ERR);
}

void Device::move_gid(Duration absence) {
  no_gid_until = std::max(no_gid_until, now() + absence);
  announce(Topic::kPorts, no_gid_until);
  gid_slot = gid_slot % (kGidSlots - 1) + 1;
  tell_all(IBV_EVENT_GID_CHANGE);
}

Qp* Device::draw_qp() {
  std::vector<Qp*> connected;
  for (Qp* qp : life().qps) {
    if (qp && qp->live() && !qp->destroyed && qp->state == IBV_QPS_RTS) connected.push_back(qp);
  }
  return connected.empty() ? nullptr : dice().among(connected);
}

bool Device::break_qp(bool silently) {
  Qp* qp = draw_qp();
  if (!qp) return false;
  SIM_TRACE("%s QP %u stops", name.c_str(), qp->qp_num);
  qp->frozen = true;
  if (silently) return true;
  qp->halt(false);
  raise_event(*qp->home, {{.qp = qp}, IBV_EVENT_QP_FATAL}, qp);
  return true;
}

bool Device::break_queue() {
  Qp* qp = draw_qp();
  if (!qp) return false;
  if (auto* srq = static_cast<Srq*>(qp->srq); srq && dice().one_in(3)) {
    srq->receives.broken = true;
    raise_event(*qp->home, {{.srq = srq}, IBV_EVENT_SRQ_ERR}, srq);
  } else {
    static_cast<Cq*>(dice().one_in(2) ? qp->send_cq : qp->recv_cq)->fail();
  }
  return true;
}

void Device::forget(const Process& process) {
  for (const Qp* qp : life().qps) {
    if (qp && qp->home->process == &process) life().qps.remove(qp->qp_num, *qp);
  }
  for (const Mr* mr : life().mrs) {
    if (mr && mr->home->process == &process) life().mrs.remove(mr->lkey >> 8, *mr);
  }
}

}  // namespace sim
