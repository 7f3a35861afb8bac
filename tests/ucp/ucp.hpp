// Owners for UCP's handles, over the API that every supported UCX has.
#pragma once

#include <ucp/api/ucp.h>

#include <deque>
#include <memory>

#include "team.hpp"

namespace ucp_test {

void check(ucs_status_t status, std::string_view what);

template <class T, auto Release>
using Owner = std::unique_ptr<T, std::integral_constant<decltype(Release), Release>>;

class Request {
 public:
  explicit Request(ucs_status_ptr_t result)
      : at_once_(UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_STATUS(result)),
        handle_(UCS_PTR_IS_PTR(result) ? result : nullptr) {}

  ucs_status_t status() const {
    return handle_ ? ucp_request_check_status(handle_.get()) : at_once_;
  }

 private:
  ucs_status_t at_once_;
  Owner<void, ucp_request_free> handle_;
};

using Requests = std::vector<Request>;

struct ContextOptions {
  uint64_t more_features = 0;
  const char* transports = nullptr;  // In place of UCX_TLS.
};

class Context {
 public:
  explicit Context(const ContextOptions& options = {});
  ucp_context_h get() const { return handle_.get(); }

 private:
  Owner<ucp_context, ucp_cleanup> handle_;
};

class Worker {
 public:
  explicit Worker(const Context& context, ucs_thread_mode_t mode = UCS_THREAD_MODE_SINGLE);
  Worker(const Worker&) = delete;

  ucp_worker_h get() const { return handle_.get(); }
  std::string address() const;
  void fence() const { check(ucp_worker_fence(get()), "a fence"); }
  Request receive(std::span<char> into, ucp_tag_t tag) const;

  ucs_status_t outcome(const Request& request) const;
  // These require success.
  void finish(const Request& request) const { check(outcome(request), "a request"); }
  void finish(Requests& requests) const;

  const Chore progress = [this] { return ucp_worker_progress(get()) != 0; };
  Chore await = progress;  // What `outcome` and `finish` do while they wait.

 private:
  Owner<ucp_worker, ucp_worker_destroy> handle_;
};

// Zeroed, registered memory.
class Memory {
 public:
  Memory(const Context& context, size_t length);
  Memory(const Memory&) = delete;
  ~Memory();

  std::span<char> part(size_t offset, size_t length) const { return {data() + offset, length}; }
  std::string_view view(size_t offset, size_t length) const { return {data() + offset, length}; }
  char* data() const { return pages_.data(); }
  template <class Word>
  std::atomic_ref<Word> word(size_t offset) const {
    return std::atomic_ref(*reinterpret_cast<Word*>(data() + offset));
  }
  // The address and the packed key, for a `Remote`.
  std::string pack() const;

 private:
  ucp_context_h context_;
  Mapping pages_;
  ucp_mem_h handle_ = nullptr;
};

enum class Errors { kFatal, kHandled };

class Endpoint {
 public:
  Endpoint(const Worker& worker, const std::string& address, Errors errors = Errors::kFatal);
  Endpoint(const Worker& worker, ucp_ep_params_t params, Errors errors);
  Endpoint(const Endpoint&) = delete;
  ~Endpoint();

  ucp_ep_h get() const { return handle_; }
  const Worker& worker() const { return worker_; }
  unsigned failures() const { return failures_; }

  Request send(std::string_view bytes, ucp_tag_t tag) const;
  Request flush() const;
  Request close(bool force);

  // The transport and device, as "rebound/hns_0:1", of the lane with a role such as "amo#0".
  std::string lane(std::string_view role) const;
  // UCP gave messages, zero-copy transfers and atomics to an RDMA port of Rebound's. It leaves out
  // the lane for whatever it emulates.
  void require_native() const;

 private:
  const Worker& worker_;
  ucp_ep_h handle_ = nullptr;
  unsigned failures_ = 0;
};

// Another process's `Memory`.
class Remote {
 public:
  Remote(const Endpoint& endpoint, const std::string& packed);

  Request put(size_t offset, std::string_view bytes) const;
  Request get(size_t offset, std::span<char> into) const;
  // Fetches into `result`, if given. Compare-and-swap compares with `operand`, and stores
  // `*result`.
  template <class Word>
  Request atomic(ucp_atomic_op_t opcode, size_t offset, const Word& operand,
                 Word* result = nullptr) const {
    const ucp_request_param_t params{
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_DATATYPE | (result ? uint32_t{UCP_OP_ATTR_FIELD_REPLY_BUFFER} : 0),
        .datatype = ucp_dt_make_contig(sizeof(Word)),
        .reply_buffer = result};
    return Request(
        ucp_atomic_op_nbx(endpoint_, opcode, &operand, 1, start_ + offset, key_.get(), &params));
  }

 private:
  ucp_ep_h endpoint_;
  uint64_t start_ = 0;
  Owner<ucp_rkey, ucp_rkey_destroy> key_;
};

// One context and worker in each process of a team, which all know each other's addresses.
struct Node {
  explicit Node(Team& members, const ContextOptions& options = {},
                ucs_thread_mode_t mode = UCS_THREAD_MODE_SINGLE)
      : team(members),
        context(options),
        worker(context, mode),
        addresses(team.gather(worker.address())) {}
  ~Node() { barrier(); }  // Others may still be closing their endpoints.

  void barrier() { team.barrier(worker.progress); }
  bool all(bool mine) { return team.all(mine, worker.progress); }

  Team& team;
  Context context;
  Worker worker;
  std::vector<std::string> addresses;
};

// Sizes that between them take the short, buffered, zero-copy and rendezvous protocols.
size_t varied_size(uint64_t turn);

// Sends a message of each of those sizes, and checks as many from a peer that does the same.
void trade_messages(const Endpoint& endpoint, uint64_t round, ucp_tag_t tag = 0);

}  // namespace ucp_test
