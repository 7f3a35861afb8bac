#pragma once

#include <deque>

#include "model/nic.hpp"
#include "protocol/store.hpp"

namespace sim {

struct Operation {
  enum class Type : uint8_t {
    kMessage,
    kPut,
    kZeroCopyPut,
    kAtomic,
    kFetch,
    kGet,
    kBouncedGet,
    kFlush,
  };

  bool stores() const { return type >= Type::kPut && type <= Type::kFetch; }
  bool gets() const { return type == Type::kGet || type == Type::kBouncedGet; }
  // Whether the channel has a Transfer for it.
  bool transfers() const { return gets() || type == Type::kZeroCopyPut || type == Type::kFetch; }

  Type type;
  uint32_t length;
  bool forbidden = false;  // It must be refused.
  uint32_t index = 0;
  uint32_t fence = 0;  // Operations below this index were fenced before it.
  bool has_slot = false;
  bool reads_back = false;  // A get from the slot of a zero-copy put.
  uint32_t offset = 0;      // In the target's memory.
  uint32_t local = 0;
  rebound::protocol::Atomic atomic{};
  std::array<uint64_t, 2> operands{};
  uint64_t old_value = 0;
  bool seen = false;  // The target's program has seen it take effect.
  bool completed = false;
};

// One endpoint's operations and memory, and what in-order execution on plain memory makes of them.
// It knows nothing of how the transport works: it sees memory, completions and the NIC's accesses.
//
// Some operations crowd into a few bytes, where only the values tell. The others have a slot each.
// The target's program is as quick as can be: it overwrites a slot as soon as it sees the end.
class Ledger final : public Watcher {
 public:
  static constexpr uint32_t kGuard = 256;  // Before the target's region, and after each.
  static constexpr uint32_t kCrowded = 512;
  static constexpr uint32_t kSize = 64 << 10;
  static constexpr uint32_t kShortestMessage = 8;

  Ledger(uint32_t id, Fabric& fabric);

  uint32_t id() const { return id_; }
  std::byte* remote() const { return memory_.get(); }
  std::byte* local() const { return remote() + kSize; }
  uint32_t size() const { return static_cast<uint32_t>(operations_.size()); }
  bool has_room(uint32_t length) const;
  bool has_misuse() const { return forbidden_ || removed_; }
  bool has_forbidden() const { return forbidden_; }
  // Whether a WRITE or READ has been posted on a link with an end there.
  bool has_crossed(const Device& device) const { return crossed_.contains(&device); }

  // For the initiator. add() comes just before the transport accepts the operation.
  const Operation& add(Operation operation);
  void fence() { fence_ = size(); }
  void fill(const Operation& operation, std::byte* to) const;
  // `result` is what a buffered get or a fetch brought.
  void complete(uint32_t index, bool succeeded, const void* result);
  // Operations below `index` must take effect, unless there is an excuse.
  void promise(uint32_t index) { promised_ = std::max(promised_, index); }
  // Once the endpoint has closed: whether its channel has gone on past all of its frames.
  std::function<bool()> is_passed;

  // For the target.
  static uint32_t id_in(rebound::protocol::Bytes message);
  void deliver(rebound::protocol::Bytes message);
  void look();
  // Its region is being removed; has been; and has been invalidated too.
  void expect_removal() { removed_ = true; }
  void seal();
  void revoke() { revoked_ = true; }

  // Whether the target has seen all that it was sent.
  bool all_seen() const { return seen_below_ == size(); }
  bool promised_messages_delivered() const;
  bool promised_stores_seen() const;
  // All that has been seen stays as the target left it. With `whole`, everything has been executed.
  void check_memory(bool whole);

  void on_access(uint64_t address, size_t length, bool writes) override;
  void on_bad_key(uint64_t address) override;
  void on_post(const Qp& qp) override { crossed_.insert({&qp.device(), qp.far_device}); }

 private:
  std::byte* model() const { return remote() + 2 * kSize; }
  std::byte* expected() const { return remote() + 3 * kSize; }  // Mirrors local().

  void place(Operation& operation);
  void execute(Operation& operation);
  bool visible(const Operation& store) const;
  void see(Operation& operation);
  void require_stores_before(uint32_t index, const Operation& later, const char* event) const;
  void on_remote_access(uint32_t offset, bool writes);
  std::string name(const Operation& operation) const;

  const uint32_t id_;
  const std::unique_ptr<std::byte[]> memory_;
  uint32_t remote_used_ = kGuard + kCrowded;
  uint32_t local_used_ = 0;
  std::deque<Operation> operations_;
  std::vector<Operation*> slots_;    // By offset.
  std::vector<Operation*> buffers_;  // By local offset.
  std::vector<Operation*> stores_;   // Those with a slot, and forbidden ones.
  std::vector<Operation*> messages_;
  std::set<const Device*> crossed_;
  const Operation* last_write_ = nullptr;
  size_t stores_seen_ = 0;
  size_t delivered_ = 0;
  uint32_t fence_ = 0;
  uint32_t seen_below_ = 0;
  uint32_t promised_ = 0;
  uint32_t gets_closed_ = 0;  // Something has taken effect that gets below this index precede.
  bool forbidden_ = false;
  bool removed_ = false;
  bool sealed_ = false;
  bool revoked_ = false;
};

}  // namespace sim
