// The verbs, which pass through the taps and keep the record of objects.
#include "objects.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <string>
#include <utility>

#include "record.hpp"
#include "tap.hpp"

namespace cases {
namespace {

constexpr char kVersion[] = "IBVERBS_1.1";  // The library has older functions of the same names.

bool is_on(const Object& object, std::string_view device) {
  return !object.context || object.context->device->name == device;
}

Call on(ibv_context* context, std::string_view name) {
  return {.name = name, .device = context->device->name, .serial = Locked()->at(context).serial};
}

Call on(ibv_qp* qp, std::string_view name) {
  return {name, qp->context->device->name, qp, Locked()->at(qp).serial};
}

template <class T>
T* create(const Call& call, int Census::*kind, ibv_context* context,
          const std::function<T*()>& real) {
  T* made = nullptr;
  tapped(call, [&] { return (made = real()) ? 0 : errno; });
  if (!made) return nullptr;
  const Locked record;
  record->objects.push_back({made, kind, context, ++record->serials});
  return made;
}

void forget(void* handle) {
  const Locked record;
  const auto concerns = [&](const ibv_async_event& event) { return event.element.qp == handle; };
  if (ibv_context* context = record->at(handle).context) {
    record->at(context).events->queued.remove_if(concerns);
  }
  require(record->unacknowledged.remove_if(concerns) == 0,
          "events are acknowledged before destroy");
  record->objects.remove_if([&](const Object& object) { return object.handle == handle; });
}

template <class T>
int destroy(const Call& call, T* handle, int (*real)(T*)) {
  const auto for_good = [=] {
    forget(handle);
    return real(handle);
  };
  Locked()->at(handle).destroy = for_good;
  return tapped(call, for_good);
}

// Newest first, so that each goes before those that it uses.
void finish_destroys(const ibv_context* only) {
  std::list<std::function<int()>> due;
  for (const Locked record; const Object& object : record->objects) {
    if (object.destroy && (!only || object.context == only)) due.push_front(object.destroy);
  }
  const Inside inside;
  for (const auto& destroy : due) require(destroy() == 0, "an object can be destroyed");
}

void check_receives(const ibv_pd* domain, const ibv_recv_wr* request) {
  const Locked record;
  for (; request; request = request->next) {
    for (const ibv_sge& buffer : std::span(request->sg_list, request->num_sge)) {
      int64_t room = -1;
      for (const Object& object : record->objects) {
        const auto* region = static_cast<const ibv_mr*>(object.handle);
        if (object.kind || region->pd != domain || region->lkey != buffer.lkey) continue;
        const auto begin = reinterpret_cast<uintptr_t>(region->addr);
        if (buffer.addr < begin) continue;
        room = static_cast<int64_t>(begin + region->length - buffer.addr - buffer.length);
      }
      require(room >= 0, "a receive's buffer lies within its region");
      record->receives = {record->receives.checked + 1,
                          std::min<size_t>(record->receives.least_room, room)};
    }
  }
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
  const ibv_send_wr* first = request;
  for (const auto real = Locked()->provider.post_send; request; request = request->next) {
    std::vector<ibv_sge> segments(request->sg_list, request->sg_list + request->num_sge);
    ibv_send_wr copy = *request;
    copy.sg_list = segments.data();
    copy.next = nullptr;
    Call call = on(qp, "ibv_post_send");
    call.request = &copy;
    call.chained = request != first;
    const int error = tapped(call, [&] { return real(qp, &copy, refused); });
    *refused = request;
    if (error != 0) return error;
  }
  return 0;
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused) {
  check_receives(qp->pd, *refused = request);
  const auto real = Locked()->provider.post_recv;
  return tapped(on(qp, "ibv_post_recv"), [&] { return real(qp, request, refused); });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused) {
  check_receives(srq->pd, *refused = request);
  const auto real = Locked()->provider.post_srq_recv;
  return tapped(on(srq->context, "ibv_post_srq_recv"), [&] { return real(srq, request, refused); });
}

int notify(ibv_cq* cq, int solicited) {
  const auto real = Locked()->provider.req_notify_cq;
  return tapped(on(cq->context, "ibv_req_notify_cq"), [&] { return real(cq, solicited); });
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
  const auto real = Locked()->provider.poll_cq;
  Call call = on(cq->context, "ibv_poll_cq");
  if (const int verdict = Tap::judge(call)) return verdict == kWithhold ? 0 : -verdict;
  call.name = kCompletion;
  int count = 0;
  while (count < most) {
    ibv_wc& next = completions[count];
    if (const Locked record; !record->at(cq).released.empty()) {
      next = record->at(cq).released.front();
      record->at(cq).released.pop_front();
      ++count;
      continue;
    }
    if (const Inside inside; real(cq, 1, &next) != 1) break;
    call.completion = &next;
    if (Tap::judge(call) == kPass) {
      ++count;
    } else {
      Locked()->at(cq).held.push_back(next);
    }
  }
  return count;
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
  const auto real = Locked()->query_port;
  return tapped(on(context, "ibv_query_port"),
                [&] { return real(context, port, attributes, size); });
}

int take_event(ibv_context* context, ibv_async_event& event, decltype(&ibv_get_async_event) real) {
  const Inside inside;
  const Locked record;
  Events& events = *record->at(context).events;
  if (!events.queued.empty()) {
    event = record->unacknowledged.emplace_back(events.queued.front());
    events.queued.pop_front();
    return 0;
  }
  eventfd_t count = 0;
  eventfd_read(events.injected, &count);
  context->async_fd = events.own_fd;
  const int result = real(context, &event);
  context->async_fd = events.either;
  return result;
}

void wrap(ibv_context* context) {
  const Inside inside;
  auto events = std::make_unique<Events>();
  events->own_fd = std::exchange(context->async_fd, events->either);
  fcntl(events->own_fd, F_SETFL, O_NONBLOCK);
  for (const int fd : {events->own_fd, events->injected}) {
    epoll_event readable{.events = EPOLLIN};
    epoll_ctl(context->async_fd, EPOLL_CTL_ADD, fd, &readable);
  }
  const Locked record;
  record->objects.push_back({context, &Census::contexts, context, ++record->serials});
  record->objects.back().events = std::move(events);
  record->provider = context->ops;
  record->query_port = std::exchange(verbs_get_ctx(context)->query_port, query_port);
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.post_srq_recv = post_srq_recv;
  context->ops.req_notify_cq = notify;
  context->ops.poll_cq = poll_cq;
}

}  // namespace

Census census(std::string_view device) {
  Census counts;
  for (const Locked record; const Object& object : record->objects) {
    if (object.kind && is_on(object, device)) ++(counts.*object.kind);
  }
  return counts;
}

size_t registered_bytes(std::string_view device) {
  size_t bytes = 0;
  for (const Locked record; const Object& object : record->objects) {
    if (!object.kind && is_on(object, device)) bytes += static_cast<ibv_mr*>(object.handle)->length;
  }
  return bytes;
}

std::vector<QpRecord> qps(std::string_view device) {
  std::vector<QpRecord> found;
  for (const Locked record; const Object& object : record->objects) {
    if (object.kind != &Census::qps || !is_on(object, device)) continue;
    auto* qp = static_cast<ibv_qp*>(object.handle);
    found.push_back({qp, object.serial, qp->qp_num});
  }
  return found;
}

Receives take_receives() {
  return std::exchange(Locked()->receives, {0, SIZE_MAX});
}

void inject(std::string_view device, ibv_event_type type, ibv_qp* qp) {
  for (const Locked record; const Object& object : record->objects) {
    if (object.kind != &Census::domains || !is_on(object, device)) continue;
    if (qp) record->at(qp);
    Events& events = *record->at(object.context).events;
    events.queued.push_back({{.qp = qp}, type});
    eventfd_write(events.injected, 1);
    return;
  }
  fail("the device is not open");
}

void release_completions() {
  for (const Locked record; Object & cq : record->objects) {
    cq.released.splice(cq.released.end(), cq.held);
  }
}

void discard_completions() {
  for (const Locked record; Object & cq : record->objects) cq.held.clear();
}

void finish_destroys() {
  finish_destroys(nullptr);
}

INTERPOSE(ibv_device**, ibv_get_device_list, (int* count)) {
  return create<ibv_device*>({"ibv_get_device_list"}, &Census::lists, nullptr,
                             [&] { return REAL(ibv_get_device_list, kVersion)(count); });
}

INTERPOSE(void, ibv_free_device_list, (ibv_device * *list)) {
  forget(list);
  REAL(ibv_free_device_list, kVersion)(list);
}

// The next definition is the emulator's, which has no version.
INTERPOSE(ibv_context*, ibv_open_device, (ibv_device * device)) {
  ibv_context* context = nullptr;
  tapped({"ibv_open_device", device->name},
         [&] { return (context = REAL(ibv_open_device)(device)) ? 0 : errno; });
  if (context) wrap(context);
  return context;
}

// Its descriptors close whatever it returns.
INTERPOSE(int, ibv_close_device, (ibv_context * context)) {
  const int verdict = Tap::judge(on(context, "ibv_close_device"));
  const Inside inside;
  finish_destroys(context);
  for (const Locked record; const Object& object : record->objects) {
    if (object.context != context) continue;
    require(object.events != nullptr, "a context closes after its objects are destroyed");
    context->async_fd = object.events->own_fd;
  }
  forget(context);
  const int result = REAL(ibv_close_device, kVersion)(context);
  return verdict > 0 ? errno = verdict : result;
}

INTERPOSE(ibv_pd*, ibv_alloc_pd, (ibv_context * context)) {
  return create<ibv_pd>(on(context, "ibv_alloc_pd"), &Census::domains, context,
                        [&] { return REAL(ibv_alloc_pd, kVersion)(context); });
}

INTERPOSE(ibv_cq*, ibv_create_cq,
          (ibv_context * context, int size, void* user, ibv_comp_channel* channel, int vector)) {
  return create<ibv_cq>(on(context, "ibv_create_cq"), &Census::cqs, context, [&] {
    return REAL(ibv_create_cq, kVersion)(context, size, user, channel, vector);
  });
}

INTERPOSE(ibv_srq*, ibv_create_srq, (ibv_pd * pd, ibv_srq_init_attr* wanted)) {
  return create<ibv_srq>(on(pd->context, "ibv_create_srq"), &Census::srqs, pd->context,
                         [&] { return REAL(ibv_create_srq, kVersion)(pd, wanted); });
}

INTERPOSE(ibv_qp*, ibv_create_qp, (ibv_pd * pd, ibv_qp_init_attr* wanted)) {
  return create<ibv_qp>(on(pd->context, "ibv_create_qp"), &Census::qps, pd->context,
                        [&] { return REAL(ibv_create_qp, kVersion)(pd, wanted); });
}

INTERPOSE(ibv_comp_channel*, ibv_create_comp_channel, (ibv_context * context)) {
  return create<ibv_comp_channel>(on(context, "ibv_create_comp_channel"), &Census::channels,
                                  context, [&] { return REAL(ibv_create_comp_channel)(context); });
}

INTERPOSE(ibv_mr*, ibv_reg_mr_iova2,
          (ibv_pd * pd, std::byte* address, size_t length, uint64_t iova, unsigned access)) {
  Call call = on(pd->context, "ibv_reg_mr");
  call.bytes = {address, length};
  return create<ibv_mr>(call, nullptr, pd->context,
                        [&] { return REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access); });
}

// The header calls this one or the other, depending on what the optimiser knows of `access`.
INTERPOSE(ibv_mr*, ibv_reg_mr, (ibv_pd * pd, std::byte* address, size_t length, int access)) {
  return interposed_ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<uintptr_t>(address),
                                     access);
}

#define DESTROY(type, name, version)                                         \
  INTERPOSE(int, name, (std::add_pointer_t<type> handle)) {                  \
    return destroy(on(handle->context, #name), handle, REAL(name, version)); \
  }

DESTROY(ibv_pd, ibv_dealloc_pd, kVersion)
DESTROY(ibv_mr, ibv_dereg_mr, kVersion)
DESTROY(ibv_cq, ibv_destroy_cq, kVersion)
DESTROY(ibv_srq, ibv_destroy_srq, kVersion)
DESTROY(ibv_comp_channel, ibv_destroy_comp_channel, nullptr)

INTERPOSE(int, ibv_destroy_qp, (ibv_qp * qp)) {
  return destroy(on(qp, "ibv_destroy_qp"), qp, REAL(ibv_destroy_qp, kVersion));
}

INTERPOSE(int, ibv_modify_qp, (ibv_qp * qp, ibv_qp_attr* attributes, int mask)) {
  constexpr const char* kStates[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  const std::string name = std::string("ibv_modify_qp to ") + kStates[attributes->qp_state];
  Call call = on(qp, name);
  call.attributes = attributes;
  return tapped(call, [&] { return REAL(ibv_modify_qp, kVersion)(qp, attributes, mask); });
}

INTERPOSE(int, ibv_query_device, (ibv_context * context, ibv_device_attr* attributes)) {
  return tapped(on(context, "ibv_query_device"),
                [&] { return REAL(ibv_query_device, kVersion)(context, attributes); });
}

// Each entry of the table has a name of its own, as one look through it makes a call for each.
INTERPOSE(int, _ibv_query_gid_ex,
          (ibv_context * context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
           uint32_t flags, size_t size)) {
  return tapped(on(context, "ibv_query_gid_ex " + std::to_string(index)),
                [&] { return REAL(_ibv_query_gid_ex)(context, port, index, entry, flags, size); });
}

INTERPOSE(int, ibv_get_cq_event, (ibv_comp_channel * channel, ibv_cq** cq, void** user)) {
  for (;;) {
    if (const Inside inside; REAL(ibv_get_cq_event, kVersion)(channel, cq, user) != 0) return -1;
    if (Tap::judge(on(channel->context, kCqEvent)) == kPass) return 0;
    ibv_ack_cq_events(*cq, 1);
  }
}

INTERPOSE(void, ibv_ack_async_event, (ibv_async_event * event)) {
  const size_t injected = Locked()->unacknowledged.remove_if([&](const ibv_async_event& other) {
    return other.event_type == event->event_type && other.element.qp == event->element.qp;
  });
  if (injected == 0) REAL(ibv_ack_async_event, kVersion)(event);
}

INTERPOSE(int, ibv_get_async_event, (ibv_context * context, ibv_async_event* event)) {
  Call call = on(context, kAsyncEvent);
  for (call.event = event;; ibv_ack_async_event(event)) {
    if (take_event(context, *event, REAL(ibv_get_async_event, kVersion)) != 0) return -1;
    if (Tap::judge(call) == kPass) return 0;
  }
}

}  // namespace cases
