#pragma once

#include <ucs/async/async_fwd.h>
#include <uct/api/uct.h>

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

// A small program on plain UCT, as the tests' stand-in for UCP.
namespace uct_test {

using namespace std::chrono_literals;
using Bytes = std::vector<uint8_t>;

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;
using Endpoint = Owned<uct_ep_h>;

// Throws unless the status is UCS_OK.
void check(ucs_status_t status);

long count_entries(const char* folder);

// What the module has logged in this process.
struct Outages {
  std::atomic<int> paused = 0;
  std::atomic<int> resumed = 0;
  std::atomic<int> moved = 0;     // Away from the home port,
  std::atomic<int> returned = 0;  // and back.
  std::atomic<long> replayed = 0;
  std::atomic<int> by_access_error = 0;
  std::atomic<int> errors = 0;
  std::atomic<int> firewall_warnings = 0;
  std::atomic<bool> printed = false;  // Pauses are printed as well as counted.

  bool ongoing() const { return paused > resumed; }
};
Outages& outages();
// How many of the last 1,000 lines that UCX has logged in this process contain the text.
int logged(const std::string& text);

struct Completion : uct_completion_t {
  Completion() : uct_completion_t{[](uct_completion_t*) {}, 1, UCS_OK} {}
  bool done() const { return count == 0; }
};

struct Address {
  std::array<char, 32> device;
  std::array<char, 64> iface;
};

class Node {
 public:
  static constexpr size_t kHeadroom = 24;

  struct Options {
    bool handles_errors = true;
    size_t alignment = 1;
    const char* port = nullptr;  // By default the first of UCX_NET_DEVICES, or else hns_0:1.
    bool stock = false;          // On rc_verbs, to compare with.
  };

  Node() : Node(Options{}) {}
  explicit Node(const Options& options);

  Address address() const;
  Endpoint connect(const Address& far) const;
  // An endpoint each way, this node's first. It also serves rc_verbs, whose endpoints come in
  // pairs.
  std::pair<Endpoint, Endpoint> join(const Node& far) const;
  unsigned progress() const { return uct_worker_progress(worker_.get()); }
  // The descriptor to sleep on, or -1 if there is something to progress.
  int arm() const;

  uct_component_h component() const { return component_; }
  uct_md_h md() const { return md_.get(); }
  uct_iface_h iface() const { return iface_.get(); }

  std::vector<Bytes> messages;
  // If set, takes each message instead.
  std::function<ucs_status_t(uint8_t* data, size_t length, unsigned flags)> on_message;
  std::vector<std::pair<uct_ep_h, ucs_status_t>> failures;

 private:
  Endpoint unconnected() const;

  bool stock_;
  uct_component_h component_ = nullptr;
  Owned<uct_md_h> md_;
  Owned<ucs_async_context_t*> async_;
  Owned<uct_worker_h> worker_;
  Owned<uct_iface_h> iface_;
};

using PackedKey = std::array<char, 32>;
using Key = Owned<uct_rkey_bundle_t*>;
Key unpack(const Node& node, const PackedKey& packed);

// Registered memory, with its key as a peer would unpack it.
class Memory {
 public:
  Memory(const Node& node, size_t length, uint8_t fill = 0);
  Memory(const Node& node, void* data, size_t length);

  uint8_t* data() const { return data_; }
  uint64_t address(size_t offset = 0) const { return reinterpret_cast<uintptr_t>(data_ + offset); }
  uct_rkey_t key() const { return key_->rkey; }
  const PackedKey& packed_key() const { return packed_; }
  uct_iov_t iov(size_t offset, size_t length) const {
    return {data_ + offset, length, handle_.get(), 0, 1};
  }
  Bytes bytes() const { return {data_, data_ + length_}; }
  // The memory and the key stay.
  void deregister() { handle_.reset(); }

 private:
  void register_with(const Node& node);

  Bytes storage_;
  uint8_t* data_;
  size_t length_;
  Owned<uct_mem_h> handle_;
  PackedKey packed_{};
  Key key_;
};

using Nodes = std::vector<const Node*>;

// Progresses the nodes until `done`. Throws after two minutes, which is a hang.
void progress_until(const Nodes& nodes, const std::function<bool()>& done);
// The same, but asleep on their event descriptors while idle. It asks `done` every 10 ms at least.
void sleep_until(const Nodes& nodes, const std::function<bool()>& done);

// Progresses the nodes until `start` finds resources. Throws if it fails.
void submit(const Nodes& nodes, const std::function<ssize_t()>& start);
ssize_t try_send(uct_ep_h ep, const Bytes& message, uint8_t id = 0);
void send(const Nodes& nodes, uct_ep_h ep, const Bytes& message);
ucs_status_t flush(const Nodes& nodes, uct_ep_h ep, unsigned flags = 0);

// Keeps messages on their way, since faults wait for traffic, until `done`.
void chatter_until(const Nodes& nodes, uct_ep_h ep, const std::function<bool()>& done);

}  // namespace uct_test
