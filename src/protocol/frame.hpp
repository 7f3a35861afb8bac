#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

// A frame is one SEND: a Header, then either one lone record's body or many packed records.
namespace rebound::protocol {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

using Bytes = std::span<const std::byte>;

inline constexpr size_t kFrameSize = 8256;
inline constexpr size_t kPutTail = 64;     // The end of a zero-copy put, which travels as a frame.
inline constexpr uint64_t kCredits = 256;  // Undelivered message frames that a receiver must hold.

// What a record is. Values below kPut are active message ids.
enum class Kind : uint8_t {
  kPut = 32,
  kReply,
  // These stand only in a Header.
  kPackedMessages,
  kPackedStores,
  kPackedReplies,
  kAck,
  kKeyRequest,
  kKeyReply,
  // The low bits hold an Atomic, so that a lone one fits 32 inline bytes.
  kAtomic = 64,
};

// Frames of one cargo share a fate on arrival, so a packed frame never mixes them.
enum class Cargo : uint8_t {
  kMessages,  // Wait for the program, and cost a credit.
  kStores,    // Puts and atomics: executed at once, all or none.
  kReplies,   // Results of fetching atomics.
  kControl,   // Unnumbered.
};

constexpr Cargo cargo_of(Kind kind) {
  if (kind < Kind::kPut || kind == Kind::kPackedMessages) return Cargo::kMessages;
  if (kind == Kind::kPut || kind == Kind::kPackedStores || kind >= Kind::kAtomic) {
    return Cargo::kStores;
  }
  return kind == Kind::kReply || kind == Kind::kPackedReplies ? Cargo::kReplies : Cargo::kControl;
}

constexpr Kind packed_kind(Cargo cargo) {
  return static_cast<Kind>(static_cast<int>(Kind::kPackedMessages) + static_cast<int>(cargo));
}

constexpr bool is_packed(Kind kind) {
  return kind >= Kind::kPackedMessages && kind <= Kind::kPackedReplies;
}

// Counts travel as their low 16 bits; the limits keep both ends far closer than that.
struct Header {
  uint16_t number;
  uint16_t received;  // Frames that the sender's host has: the ack.
  uint16_t released;  // Message frames that it has delivered: the credits.
  Kind kind;
  uint8_t wants_ack;
};
static_assert(sizeof(Header) == 8);

inline constexpr size_t kMaxBody = kFrameSize - sizeof(Header);

// The smallest count from `base` upward that has these low bits.
constexpr uint64_t widen(uint16_t low, uint64_t base) {
  return base + static_cast<uint16_t>(low - base);
}

struct RecordHeader {
  uint16_t length;
  Kind kind;
  uint8_t reserved;
};

constexpr size_t packed_size(size_t body) {
  return sizeof(RecordHeader) + ((body + 3) & ~size_t{3});
}

// Begins the body of a put or an atomic. The data or the operands follow.
struct Target {
  uint64_t region;
  uint64_t address;
};

// Names the fetch by its frame and its place there, which spares the request a tag.
struct Reply {
  uint32_t frame;
  uint32_t index;
  uint64_t value;
};

// An ack frame may end in this: how many of its sender's frames the sender knows to have arrived.
struct Receipt {
  uint64_t acked;
};

struct KeyRequest {
  uint64_t region;
};

struct KeyReply {
  static constexpr uint32_t kOverLimit = 1;

  uint64_t region;
  uint32_t rkey;  // If it is not granted: kOverLimit, or zero for a region that is gone.
  uint32_t granted;
};

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// As memcpy, which costs more to call than most short messages do to copy.
inline void copy(void* to, const void* from, size_t length) {
  const auto both_ends = [&]<size_t Size>() {
    std::memcpy(to, from, Size);
    std::memcpy(static_cast<std::byte*>(to) + length - Size,
                static_cast<const std::byte*>(from) + length - Size, Size);
  };
  if (length - 8 <= 8) {
    both_ends.operator()<8>();
  } else if (length - 16 <= 16) {
    both_ends.operator()<16>();
  } else if (length != 0) {
    std::memcpy(to, from, length);
  }
}

template <class T>
std::optional<T> parse(Bytes bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  return load<T>(bytes.data());
}

// Writes a packed record's header and returns where its body goes.
inline std::byte* begin_record(std::byte* at, Kind kind, size_t length) {
  const RecordHeader header{static_cast<uint16_t>(length), kind, 0};
  std::memcpy(at, &header, sizeof header);
  return at + sizeof header;
}

// Calls visit(kind, body) for each record while it returns true. False if it stopped early, or if
// the frame is malformed.
template <class Visit>
bool for_each_record(Kind frame_kind, Bytes body, Visit visit) {
  if (!is_packed(frame_kind)) return visit(frame_kind, body);
  const Cargo cargo = cargo_of(frame_kind);
  while (const auto record = parse<RecordHeader>(body)) {
    const size_t size = packed_size(record->length);
    if (size > body.size() || is_packed(record->kind) || cargo_of(record->kind) != cargo ||
        !visit(record->kind, body.subspan(sizeof(RecordHeader), record->length))) {
      return false;
    }
    body = body.subspan(size);
  }
  return body.empty();
}

}  // namespace rebound::protocol
