// Async and completion events.
//
// Events queue in the fabric. The program's descriptor is a socket to the supervisor, which holds
// one byte while the queue is not empty, so that poll and epoll work on it.
#pragma once

#include <cstdint>

#include "nic/objects.hpp"

namespace hns_emu {

/// Queues an async event about `object`. A device in reset raises none.
void raise_async_event(Object& object, ibv_event_type type);

/// Queues an event on the CQ's completion channel. A device in reset raises none.
void raise_completion_event(Cq& cq);

/// Queues an event about a device or its port, for each context of its present epoch.
void raise_device_event(uint32_t device, ibv_event_type type);

/// Tells those contexts, and their completion channels, that the device is gone.
void disassociate(uint32_t device);

/// Drops the unread events that `counter` would count, and returns how many were read.
uint32_t withdraw_events(Ref file, const uint32_t& counter);

inline uint32_t withdraw_async_events(const Object& object) {
  return withdraw_events(object.owner.async_events, object.async_events_read);
}

enum class Taken { kEvent, kNothing, kHungUp };

/// Takes the oldest event, and counts it as read.
Taken take_event(EventFile& file, EventFile::Event& event);

}  // namespace hns_emu
