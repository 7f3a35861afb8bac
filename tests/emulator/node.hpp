// One end of a connection, written on plain libibverbs. Set-up failures throw.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace emulator_test {

using namespace std::chrono_literals;

template <auto destroy>
struct Destroyer {
  void operator()(auto* object) const { destroy(object); }
};
template <class T, auto destroy>
using Owned = std::unique_ptr<T, Destroyer<destroy>>;

using Context = Owned<ibv_context, ibv_close_device>;
using Region = Owned<ibv_mr, ibv_dereg_mr>;
using Bytes = std::vector<uint8_t>;

/// Throws errno as a std::system_error unless `done`.
void require(bool done, const char* what);

/// Polls until `condition` holds. Gives up only after far longer than any test needs.
bool eventually(const std::function<bool()>& condition);

/// Returns null and sets errno on failure; ENODEV if the device is not listed.
Context open_device(const std::string& name);

/// Bytes that are never zero.
Bytes pattern(size_t size, uint32_t seed = 0);

/// What poll() reports for `fd` right now.
int poll_events(int fd);

inline constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t kQueueKey = 0x1234;

struct Shape {
  std::string device = "hns_0";
  ibv_qp_type type = IBV_QPT_RC;
  bool shared_receives = false;
  size_t memory = 16384;
  uint32_t depth = 64;
  int cq_depth = 4096;
  uint8_t gid_index = 3;  // RoCE v2 over IPv4
  ibv_mtu mtu = IBV_MTU_4096;
};

/// What a peer needs to know. It can be sent through a pipe.
struct Address {
  ibv_gid gid;
  uint32_t qp_number;
  uint32_t key;
  uint64_t memory;
};

struct Tuning {
  uint32_t send_psn = 0xfffffe;  // about to wrap
  uint32_t receive_psn = 0xfffffe;
  uint8_t timeout = 8;  // 1 ms
  uint8_t retries = 2;
  uint8_t rnr_retries = 7;
  uint8_t rnr_timer = 1;
  unsigned rights = kAllRights;
};

/// Retransmits after 0.27 s, and gives up after 2 s.
inline constexpr Tuning kPatient{.timeout = 16, .retries = 7};

class Node {
 public:
  explicit Node(const Shape& shape = {});

  Address address() const;
  void connect(const Address& to, const Tuning& tuning = {});
  int move_to(ibv_qp_state state) const;
  ibv_qp* create_qp() const;
  Region register_memory(unsigned rights);

  ibv_sge range(size_t offset, uint32_t length) const;
  Bytes bytes(size_t offset, size_t length) const;

  /// A signalled request on the same range of both memories, with `offset` as its id. It is valid
  /// until the next call.
  ibv_send_wr request(ibv_wr_opcode opcode, size_t offset, uint32_t length);
  void post(ibv_send_wr work) const;
  void post(ibv_wr_opcode opcode, size_t offset, uint32_t length);
  void post_receive(size_t offset, uint32_t length) const;
  void post_receive(uint64_t id, std::vector<ibv_sge> ranges) const;

  /// These wait for the next completion or event.
  ibv_wc sent() const;
  ibv_wc received() const;
  ibv_event_type async_event() const;

  Bytes memory;
  Context context;
  Owned<ibv_pd, ibv_dealloc_pd> domain;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel;  // of the receive CQ
  Owned<ibv_cq, ibv_destroy_cq> send_cq;
  Owned<ibv_cq, ibv_destroy_cq> receive_cq;
  Owned<ibv_srq, ibv_destroy_srq> srq;
  Region region;
  Owned<ibv_ah, ibv_destroy_ah> route;
  Owned<ibv_qp, ibv_destroy_qp> qp;
  Address peer{};

 private:
  Shape shape_;
  ibv_sge last_range_{};
};

/// The completions that are there now.
std::vector<ibv_wc> drain(ibv_cq* cq);

/// Two connected nodes. The memory of `a` holds a pattern, and that of `b` zeros.
struct Pair {
  explicit Pair(const Shape& shape = {}, const Tuning& tuning = {}) : Pair(shape, shape, tuning) {}
  Pair(const Shape& first, const Shape& second, const Tuning& tuning = {});

  Node a;
  Node b;
};

}  // namespace emulator_test
