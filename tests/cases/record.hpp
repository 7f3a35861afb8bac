#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "objects.hpp"
#include "require.hpp"

// What objects.cpp keeps of each verbs object.
namespace cases {

// The program polls `either` in place of the context's own descriptor.
struct Events {
  ~Events() {
    close(injected);
    close(either);
  }

  int own_fd = -1;
  const int injected = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  const int either = epoll_create1(EPOLL_CLOEXEC);
  std::list<ibv_async_event> queued;
};

struct Object {
  void* handle;
  int Census::*kind;  // Null for a region.
  ibv_context* context;
  uint64_t serial;
  std::function<int()> destroy;    // Once that has been tried.
  std::unique_ptr<Events> events;  // A context's.
  std::list<ibv_wc> held;          // A CQ's, like the next.
  std::list<ibv_wc> released;
};

struct Record {
  Object& at(const void* handle) {
    for (Object& object : objects) {
      if (object.handle == handle) return object;
    }
    fail("a verbs object is used after it was destroyed");
  }

  std::mutex mutex;
  std::list<Object> objects;
  uint64_t serials = 0;
  std::list<ibv_async_event> unacknowledged;  // Injected ones, of which libibverbs must not hear.
  Receives receives{0, SIZE_MAX};
  ibv_context_ops provider{};
  decltype(verbs_context::query_port) query_port = nullptr;
};

// Locks the record, which is never destroyed: the module's thread runs on while the process exits.
class Locked {
 public:
  Record* operator->() const { return &record(); }

 private:
  static Record& record() {
    static Record& only = *new Record;
    return only;
  }

  std::lock_guard<std::mutex> lock_{record().mutex};
};

}  // namespace cases
