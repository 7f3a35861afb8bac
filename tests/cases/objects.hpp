#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <string_view>
#include <vector>

// The verbs objects that the process has made. Misuse ends it: destroying an object twice or with
// an event unacknowledged, closing a context that has objects, or a receive outside its region.
namespace cases {

struct Census {
  int lists = 0;  // Of devices, so they count for each.
  int contexts = 0;
  int domains = 0;
  int channels = 0;
  int cqs = 0;
  int srqs = 0;
  int qps = 0;

  bool operator==(const Census&) const = default;
};
Census census(std::string_view device);
size_t registered_bytes(std::string_view device);

struct QpRecord {
  ibv_qp* handle;
  uint64_t serial;
  uint32_t number;
};
// Oldest first.
std::vector<QpRecord> qps(std::string_view device);

struct Receives {
  size_t checked;
  size_t least_room;  // Between the end of a buffer and that of its region.
};
// Since the last call.
Receives take_receives();

// Queues an event on the device's context that has a protection domain. As in the kernel, one that
// has not been read goes with its QP.
void inject(std::string_view device, ibv_event_type type, ibv_qp* qp = nullptr);

// Held completions come with the next poll, before any other; or never.
void release_completions();
void discard_completions();

// An object whose destroy a tap has failed or withheld lives on until its context closes, or this.
void finish_destroys();

}  // namespace cases
