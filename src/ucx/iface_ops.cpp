// UCT's table of operations: checks each call's arguments, and hands it on.
#include <cstring>

#include "ucx/boundary.hpp"
#include "ucx/submit.hpp"

namespace rebound::ucx {
namespace {

using protocol::Atomic;
using protocol::Cargo;
using protocol::Kind;
using protocol::Target;
using transport::Buffer;
using transport::Channel;

Endpoint& endpoint_of(uct_ep_h ep) {
  return *static_cast<Endpoint*>(ep);
}

Iface& iface_of(uct_iface_h iface) {
  return *static_cast<Iface*>(iface);
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* what) {
  throw Error(UCS_ERR_INVALID_PARAM, what);
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse(const char* what, size_t value, size_t limit) {
  throw Error(UCS_ERR_INVALID_PARAM, std::string(what) + " is " + std::to_string(value) +
                                         ", but the most allowed is " + std::to_string(limit));
}

void check_limit(const char* what, size_t value, size_t limit) {
  if (value > limit) [[unlikely]] {
    refuse(what, value, limit);
  }
}

Kind message_kind(uint8_t id) {
  check_limit("the message id", id, UCT_AM_ID_MAX - 1);
  return static_cast<Kind>(id);
}

size_t total_length(std::span<const uct_iov_t> iov) {
  size_t length = 0;
  for (const uct_iov_t& part : iov) length += part.length * part.count;
  return length;
}

// A short operation is a fixed prefix and then the caller's bytes.
template <class Prefix>
ucs_status_t send_short(uct_ep_h ep, Kind kind, const Prefix& prefix, const void* data,
                        size_t length, const protocol::Range& range) {
  Endpoint& endpoint = endpoint_of(ep);
  return endpoint.submit([&](Channel& channel) {
    return channel.send(endpoint, kind, sizeof prefix + length, range, [&](std::byte* to) {
      std::memcpy(to, &prefix, sizeof prefix);
      protocol::copy(to + sizeof prefix, data, length);
    });
  });
}

ucs_status_t am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void* data, unsigned length) {
  check_limit("a short message's length", sizeof header + length, Iface::kMaxShort);
  return send_short(ep, message_kind(id), header, data, length, {});
}

ucs_status_t send_gathered(uct_ep_h ep, uint8_t id, protocol::Bytes header,
                           std::span<const uct_iov_t> iov, size_t limit) {
  const size_t length = header.size() + total_length(iov);
  check_limit("a message's length", length, limit);
  Endpoint& endpoint = endpoint_of(ep);
  return endpoint.submit([&, kind = message_kind(id)](Channel& channel) {
    return channel.send(endpoint, kind, length, {}, [&](std::byte* to) {
      to = std::copy(header.begin(), header.end(), to);
      for (const uct_iov_t& part : iov) {
        to = std::copy_n(static_cast<const std::byte*>(part.buffer), part.length * part.count, to);
      }
    });
  });
}

ucs_status_t am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t* iov, size_t count) {
  return send_gathered(ep, id, {}, {iov, count}, Iface::kMaxShort);
}

// Copying one frame costs less than waiting for the ack that would free the caller's buffer.
ucs_status_t am_zcopy(uct_ep_h ep, uint8_t id, const void* header, unsigned header_length,
                      const uct_iov_t* iov, size_t count, unsigned, uct_completion_t*) {
  return send_gathered(ep, id, {static_cast<const std::byte*>(header), header_length}, {iov, count},
                       protocol::kMaxBody);
}

ssize_t am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void* argument,
                 unsigned flags) {
  Endpoint& endpoint = endpoint_of(ep);
  size_t length = 0;
  const ucs_status_t status = endpoint.submit([&, kind = message_kind(id)](Channel& channel) {
    Buffer* buffer = channel.reserve(endpoint, Cargo::kMessages);
    if (!buffer) return false;
    buffer->length = static_cast<uint32_t>(length = pack(buffer->body(), argument));
    channel.submit(endpoint, *buffer, kind, {});
    return true;
  });
  // A keepalive that found no resources would stall those of the whole worker.
  if (status == UCS_ERR_NO_RESOURCE && (flags & UCT_SEND_FLAG_PEER_CHECK) != 0) {
    return endpoint.check();
  }
  return status == UCS_OK ? static_cast<ssize_t>(length) : ssize_t{status};
}

ucs_status_t put_short(uct_ep_h ep, const void* data, unsigned length, uint64_t address,
                       uct_rkey_t key) {
  check_limit("a short put's length", length, Iface::kMaxShort);
  if (length == 0) return UCS_OK;
  return send_short(ep, Kind::kPut, Target{key_of(key).region, address}, data, length,
                    {address, address + length});
}

ssize_t put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void* argument, uint64_t address,
                  uct_rkey_t key) {
  Endpoint& endpoint = endpoint_of(ep);
  size_t length = 0;
  const ucs_status_t status = endpoint.submit([&](Channel& channel) {
    Buffer* buffer = channel.reserve(endpoint, Cargo::kStores);
    if (!buffer) return false;
    length = pack(buffer->body() + sizeof(Target), argument);
    if (length == 0) {
      endpoint.owner().core().buffers().give(*buffer);
      return true;
    }
    const Target target{key_of(key).region, address};
    std::memcpy(buffer->body(), &target, sizeof target);
    buffer->length = static_cast<uint32_t>(sizeof target + length);
    channel.submit(endpoint, *buffer, Kind::kPut, {address, address + length});
    return true;
  });
  return status == UCS_OK ? static_cast<ssize_t>(length) : ssize_t{status};
}

template <bool Put>
ucs_status_t zcopy(uct_ep_h ep, const uct_iov_t* iov, size_t count, uint64_t address,
                   uct_rkey_t key, uct_completion_t* completion) {
  Endpoint& endpoint = endpoint_of(ep);
  const size_t length = total_length({iov, count});
  check_limit("the number of iovs", count, endpoint.owner().max_segments());
  check_limit("a zero-copy length", length, endpoint.owner().max_transfer());
  if (length == 0) return UCS_OK;
  return endpoint.submit(completion, [&](Channel& channel, Operation& operation) {
    for (const uct_iov_t& part : std::span(iov, count)) {
      if (part.length * part.count == 0) continue;
      if (!part.memh) refuse("a zero-copy buffer is not registered");
      operation.segments[operation.count++] = {static_cast<transport::Region*>(part.memh),
                                               static_cast<std::byte*>(part.buffer),
                                               part.length * part.count};
    }
    operation.key = key_of(key);
    return Put ? channel.put(endpoint, operation, address)
               : channel.get(endpoint, operation, address, 0);
  });
}

ucs_status_t get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void* argument, size_t length,
                       uint64_t address, uct_rkey_t key, uct_completion_t* completion) {
  check_limit("a buffered get's length", length, Iface::kMaxBounced);
  if (length == 0) return UCS_OK;
  Endpoint& endpoint = endpoint_of(ep);
  return endpoint.submit(completion, [&](Channel& channel, Operation& operation) {
    operation.unpack = unpack;
    operation.result = argument;
    operation.key = key_of(key);
    return channel.get(endpoint, operation, address, length);
  });
}

template <class Word>
Atomic atomic_of(unsigned opcode, bool fetch, uint64_t address) {
  static_assert(UCT_ATOMIC_OP_ADD == 0 && UCT_ATOMIC_OP_AND == 1 && UCT_ATOMIC_OP_OR == 2 &&
                UCT_ATOMIC_OP_XOR == 3 && UCT_ATOMIC_OP_SWAP == 4 && UCT_ATOMIC_OP_CSWAP == 5);
  check_limit("the atomic's opcode", opcode, UCT_ATOMIC_OP_CSWAP);
  if (address % sizeof(Word) != 0) refuse("an atomic is misaligned");
  return {static_cast<Atomic::Op>(opcode), sizeof(Word) == 8, fetch};
}

template <class Word>
ucs_status_t atomic_post(uct_ep_h ep, unsigned opcode, Word value, uint64_t address,
                         uct_rkey_t key) {
  Endpoint& endpoint = endpoint_of(ep);
  return endpoint.submit([&, atomic = atomic_of<Word>(opcode, false, address)](Channel& channel) {
    return channel.atomic(endpoint, atomic, {key_of(key).region, address}, {value}, nullptr);
  });
}

template <class Word>
ucs_status_t fetch(uct_ep_h ep, unsigned opcode, const std::array<uint64_t, 2>& operands,
                   Word* result, uint64_t address, uct_rkey_t key, uct_completion_t* completion) {
  Endpoint& endpoint = endpoint_of(ep);
  const Atomic atomic = atomic_of<Word>(opcode, true, address);
  return endpoint.submit(completion, [&](Channel& channel, Operation& operation) {
    operation.result = result;
    operation.result_width = sizeof(Word);
    return channel.atomic(endpoint, atomic, {key_of(key).region, address}, operands, &operation);
  });
}

template <class Word>
ucs_status_t atomic_fetch(uct_ep_h ep, unsigned opcode, Word value, Word* result, uint64_t address,
                          uct_rkey_t key, uct_completion_t* completion) {
  return fetch(ep, opcode, {value}, result, address, key, completion);
}

template <class Word>
ucs_status_t compare_swap(uct_ep_h ep, Word expected, Word value, uint64_t address, uct_rkey_t key,
                          Word* result, uct_completion_t* completion) {
  return fetch(ep, UCT_ATOMIC_OP_CSWAP, {value, expected}, result, address, key, completion);
}

ucs_status_t create_endpoint(const uct_ep_params_t* params, uct_ep_h* ep) {
  if ((params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) == 0 || !params->iface_addr) {
    refuse("an endpoint needs the peer's interface address");
  }
  const auto far = protocol::read_interface_address(params->iface_addr);
  if (!far) refuse("this is not the address of a Rebound interface");
  *ep = &iface_of(params->iface).create_endpoint(*far);
  return UCS_OK;
}

ucs_status_t arm(uct_iface_h iface, unsigned) {
  transport::Interface& core = iface_of(iface).core();
  const std::lock_guard lock(core.lock());
  return core.arm() ? UCS_OK : UCS_ERR_BUSY;
}

template <class Address, class Packed>
ucs_status_t write_address(const Address& address, Packed* packed) {
  std::memcpy(packed, &address, sizeof address);
  return UCS_OK;
}

// Gives a function the guard that a caller in C needs.
template <auto Function, class... Arguments>
[[gnu::flatten]] auto call_guarded(Arguments... arguments) noexcept {
  return guarded([&] { return Function(arguments...); });
}

template <auto Function, class Result, class... Arguments>
constexpr auto with_guard(Result (*)(Arguments...)) {
  return &call_guarded<Function, Arguments...>;
}

template <auto Function>
constexpr auto kGuarded = with_guard<Function>(Function);

ucs_status_t add_pending(uct_ep_h ep, uct_pending_req_t* request, unsigned) {
  return endpoint_of(ep).add_pending(*request);
}

ucs_status_t flush_endpoint(uct_ep_h ep, unsigned flags, uct_completion_t* completion) {
  return endpoint_of(ep).flush((flags & UCT_FLUSH_FLAG_CANCEL) != 0, completion);
}

ucs_status_t check_endpoint(uct_ep_h ep, unsigned, uct_completion_t* completion) {
  return completion ? UCS_ERR_UNSUPPORTED : endpoint_of(ep).check();
}

void destroy_endpoint(uct_ep_h ep) {
  endpoint_of(ep).owner().destroy(endpoint_of(ep));
}

ucs_status_t flush_iface(uct_iface_h iface, unsigned, uct_completion_t* completion) {
  return completion ? UCS_ERR_UNSUPPORTED : iface_of(iface).flush();
}

}  // namespace

const uct_iface_ops_t& iface_ops() {
  static constexpr uct_iface_ops_t kOps{
      .ep_put_short = kGuarded<put_short>,
      .ep_put_bcopy = kGuarded<put_bcopy>,
      .ep_put_zcopy = kGuarded<zcopy<true>>,
      .ep_get_bcopy = kGuarded<get_bcopy>,
      .ep_get_zcopy = kGuarded<zcopy<false>>,
      .ep_am_short = kGuarded<am_short>,
      .ep_am_short_iov = kGuarded<am_short_iov>,
      .ep_am_bcopy = kGuarded<am_bcopy>,
      .ep_am_zcopy = kGuarded<am_zcopy>,
      .ep_atomic_cswap64 = kGuarded<compare_swap<uint64_t>>,
      .ep_atomic_cswap32 = kGuarded<compare_swap<uint32_t>>,
      .ep_atomic32_post = kGuarded<atomic_post<uint32_t>>,
      .ep_atomic64_post = kGuarded<atomic_post<uint64_t>>,
      .ep_atomic32_fetch = kGuarded<atomic_fetch<uint32_t>>,
      .ep_atomic64_fetch = kGuarded<atomic_fetch<uint64_t>>,
      .ep_pending_add = kGuarded<add_pending>,
      .ep_pending_purge = [](uct_ep_h ep, uct_pending_purge_callback_t purge,
                             void* argument) { endpoint_of(ep).purge_pending(purge, argument); },
      .ep_flush = kGuarded<flush_endpoint>,
      .ep_fence =
          [](uct_ep_h ep, unsigned) {
            endpoint_of(ep).fence();
            return UCS_OK;
          },
      .ep_check = kGuarded<check_endpoint>,
      .ep_create = kGuarded<create_endpoint>,
      .ep_destroy = kGuarded<destroy_endpoint>,
      .iface_flush = kGuarded<flush_iface>,
      .iface_fence =
          [](uct_iface_h iface, unsigned) {
            iface_of(iface).fence();
            return UCS_OK;
          },
      .iface_progress_enable = uct_base_iface_progress_enable,
      .iface_progress_disable = uct_base_iface_progress_disable,
      .iface_progress = Iface::progress,
      .iface_event_fd_get =
          [](uct_iface_h iface, int* fd) {
            *fd = iface_of(iface).core().event_fd();
            return UCS_OK;
          },
      .iface_event_arm = kGuarded<arm>,
      .iface_close = [](uct_iface_h iface) { delete &iface_of(iface); },
      .iface_query =
          [](uct_iface_h iface, uct_iface_attr_t* attributes) {
            iface_of(iface).query(*attributes);
            return UCS_OK;
          },
      .iface_get_device_address =
          [](uct_iface_h iface, uct_device_addr_t* packed) {
            return write_address(iface_of(iface).core().port().address, packed);
          },
      .iface_get_address =
          [](uct_iface_h iface, uct_iface_addr_t* packed) {
            return write_address(iface_of(iface).address(), packed);
          },
      .iface_is_reachable =
          [](uct_iface_h iface, const uct_device_addr_t* far, const uct_iface_addr_t*) {
            return int{far && iface_of(iface).core().port().address.reaches(
                                  protocol::load<protocol::PortAddress>(far))};
          },
  };
  return kOps;
}

}  // namespace rebound::ucx
