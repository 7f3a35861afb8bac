#include "nic/events.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <mutex>

#include "nic/fabric.hpp"

namespace hns_emu {
namespace {

using Event = EventFile::Event;

// Each process maps the fabric at its own address, so a counter is known by its place in it.
uint32_t* fabric_words() {
  return reinterpret_cast<uint32_t*>(&fabric());
}

uint32_t place_of(const uint32_t& counter) {
  return static_cast<uint32_t>(&counter - fabric_words());
}

void push(Ref target, const Event& event) {
  EventFile& file = fabric().event_files[target.slot];
  {
    const std::lock_guard lock(file.lock);
    if (file.serial != target.serial || file.count == EventFile::kCapacity) return;
    file.queue[file.count++] = event;
    if (file.readable) return;
  }
  fabric().interrupts.add(target.slot);
}

/// Keeps the first `count` events. Runs in the owner, which alone can empty the socket.
void shrink(EventFile& file, uint32_t count) {
  file.count = count;
  if (count > 0 || !file.readable) return;
  char byte = 0;
  recv(file.fd, &byte, 1, MSG_DONTWAIT);
  file.readable = false;
}

template <class Visit>
void for_each_file(uint32_t device, bool is_channel, Visit visit) {
  const std::lock_guard lock(fabric().tables);
  for (EventFile& file : fabric().event_files.slots()) {
    if (file.life == Life::kLive && file.is_channel == is_channel && file.owner.device == device &&
        file.owner.epoch == device_of(file).epoch()) {
      visit(file);
    }
  }
}

}  // namespace

void raise_async_event(Object& object, ibv_event_type type) {
  if (stage_of(object) >= Stage::kDown) return;
  push(object.owner.async_events, {object.user_handle, type, place_of(object.async_events_read)});
}

void raise_completion_event(Cq& cq) {
  if (cq.channel.serial == 0 || stage_of(cq) >= Stage::kDown) return;
  push(cq.channel, {cq.user_handle, 0, place_of(cq.channel_events_read)});
}

void raise_device_event(uint32_t device, ibv_event_type type) {
  const uint64_t port = type == IBV_EVENT_DEVICE_FATAL ? 0 : 1;
  for_each_file(device, false, [&](EventFile& file) { push(ref_to(file), {port, type, 0}); });
}

void disassociate(uint32_t device) {
  raise_device_event(device, IBV_EVENT_DEVICE_FATAL);
  for_each_file(device, true, [](EventFile& file) {
    {
      const std::lock_guard lock(file.lock);
      file.hung_up = true;
    }
    fabric().interrupts.add(slot_of(file));
  });
}

uint32_t withdraw_events(Ref file, const uint32_t& counter) {
  if (file.serial == 0) return counter;
  EventFile& events = fabric().event_files[file.slot];
  const std::lock_guard lock(events.lock);
  if (events.serial == file.serial) {
    const Event* end = std::remove_if(
        events.queue, events.queue + events.count,
        [place = place_of(counter)](const Event& event) { return event.counter == place; });
    shrink(events, static_cast<uint32_t>(end - events.queue));
  }
  return counter;
}

Taken take_event(EventFile& file, Event& event) {
  const std::lock_guard lock(file.lock);
  if (file.count == 0) return file.hung_up ? Taken::kHungUp : Taken::kNothing;
  event = file.queue[0];
  if (event.counter != 0) ++fabric_words()[event.counter];
  std::copy(file.queue + 1, file.queue + file.count, file.queue);
  shrink(file, file.count - 1);
  return Taken::kEvent;
}

}  // namespace hns_emu
