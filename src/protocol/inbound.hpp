#pragma once

#include <cstdint>

#include "protocol/frame.hpp"

namespace rebound::protocol {

// The receiving half of a channel: what has arrived, and what the peer has been told of it.
class Inbound {
 public:
  enum class Arrival : uint8_t { kNext, kRepeated, kGap };

  Arrival classify(uint16_t number) const {
    const auto ahead = static_cast<int16_t>(number - static_cast<uint16_t>(received_ + 1));
    if (ahead == 0) return Arrival::kNext;
    return ahead < 0 ? Arrival::kRepeated : Arrival::kGap;
  }

  // Whether the peer had the credit for one more message frame.
  bool within_credits() const { return messages_ - released_ < kCredits; }

  // The next frame is in host memory, or has been executed.
  void accept(Cargo cargo) {
    ++received_;
    messages_ += cargo == Cargo::kMessages;
    refused_ = false;
  }
  // The next frame may not be executed. The peer learns so in the handshake, and empties it.
  void refuse() { refused_ = true; }
  // A message frame has gone to the program.
  void release() { ++released_; }
  void request_ack() { requested_ = true; }

  void take(const Receipt& receipt) { known_ = receipt.acked; }

  bool count_is_known() const { return known_ == received_; }
  uint64_t received() const { return received_; }
  uint64_t released() const { return released_; }
  bool refused() const { return refused_; }

  // An owed ack can wait for a frame to ride on, or for the timer. A due one cannot.
  bool ack_owed() const { return received_ != told_received_ || released_ != told_released_; }
  bool ack_due() const {
    return requested_ || received_ - told_received_ >= kCredits / 4 ||
           released_ - told_released_ >= kCredits / 4;
  }

  Header header(Kind kind, uint64_t number, bool wants_ack) {
    told_received_ = received_;
    told_released_ = released_;
    requested_ = false;
    return {static_cast<uint16_t>(number), static_cast<uint16_t>(received_),
            static_cast<uint16_t>(released_), kind, wants_ack};
  }

 private:
  uint64_t received_ = 0;
  uint64_t messages_ = 0;
  uint64_t released_ = 0;
  uint64_t told_received_ = 0;
  uint64_t told_released_ = 0;
  uint64_t known_ = 0;
  bool requested_ = false;
  bool refused_ = false;
};

}  // namespace rebound::protocol
