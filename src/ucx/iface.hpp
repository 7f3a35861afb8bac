#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "ucx/endpoint.hpp"
#include "ucx/md.hpp"

namespace rebound::ucx {

// UCT's interface. Every callback to the program is made from here, in progress(), without the
// lock: callbacks send, and may compute for long.
class Iface : public abi::IfaceBase {
 public:
  static constexpr size_t kMaxShort = 1024;
  static constexpr size_t kMaxBounced = 8192;  // Buffered puts and gets.

  Iface(Md& domain, uct_worker_h owner, const uct_iface_params_t& params,
        const uct_iface_config_t& settings);
  ~Iface();

  transport::Interface& core() const { return core_; }
  const protocol::InterfaceAddress& address() const { return connector_->address(); }
  size_t max_segments() const { return connector_->max_segments(); }
  size_t max_transfer() const { return connector_->max_transfer(); }

  void query(uct_iface_attr_t& attributes);
  static unsigned progress(uct_iface_h handle) noexcept;
  ucs_status_t flush();
  void fence() { ++fences_; }
  uint64_t fences() const { return fences_; }

  Endpoint& create_endpoint(const protocol::InterfaceAddress& far);
  void destroy(Endpoint& endpoint);
  // It has pending requests or flushes, and is resumed when there is news.
  void await_news(Endpoint& endpoint) { waiting_.push_back_once(endpoint); }

  Operation& new_operation();
  void recycle(Operation& operation) { free_operations_.push_front(operation); }

 private:
  // What UCT finds before a message that the program has kept.
  struct Kept : uct_recv_desc_t {
    Iface* iface;
  };

  unsigned deliver();
  [[gnu::noinline]] unsigned deliver_outcomes(bool news);
  [[gnu::noinline]] unsigned deliver_packed(const transport::Buffer& frame);
  ucs_status_t call_handler(protocol::Kind id, protocol::Bytes body, unsigned flags);
  [[gnu::cold, gnu::noinline]] void bury_destroyed();
  bool deliver_messages(transport::Buffer& frame, unsigned& count);
  static void release_kept(uct_recv_desc_t* kept, void* descriptor);

  const size_t headroom_;
  const bool for_ucp_;  // Only UCP says which features it wants.
  const recovery::Background::Opened connector_;
  transport::Interface& core_;
  Kept kept_{{release_kept}, this};
  uint64_t fences_ = 0;
  bool delivering_ = false;

  protocol::List<Endpoint> endpoints_;  // Under the lock: UCP creates them on its own thread too.
  protocol::List<Endpoint, Waiting> waiting_;
  std::vector<std::unique_ptr<Endpoint>> destroyed_;  // From a callback, and so still in use.
  std::deque<Operation> operations_;
  protocol::List<Operation> free_operations_;
};

// In iface_ops.cpp.
const uct_iface_ops_t& iface_ops();

}  // namespace rebound::ucx
