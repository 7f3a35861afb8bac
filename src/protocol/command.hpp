#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// What the rebound command says to a process on its host. A connection carries one request and one
// reply. Each is a packet of words, and each word ends in a zero byte: the version, a verb or an
// outcome, and its arguments. Later releases add verbs and append words.
namespace rebound::protocol::command {

using Words = std::vector<std::string>;

// A process listens on an abstract socket. Its name goes on with "PID-RANDOM".
inline constexpr std::string_view kNamePrefix = "rebound-desk-";
inline constexpr int kSocketType = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC;

inline constexpr std::string_view kVersion = "rebound-1";
inline constexpr size_t kMaxRequest = 1024;
inline constexpr size_t kMaxReply = 65536;

// Verbs, which a device's name follows.
inline constexpr char kPause[] = "pause";
inline constexpr char kResume[] = "resume";

// Outcomes of a pause.
inline constexpr char kClosed[] = "closed";
inline constexpr char kUnused[] = "unused";        // It was not open, and will not be opened.
inline constexpr char kOverruled[] = "overruled";  // A resume came before it was closed.
// Of a resume. kUnused too.
inline constexpr char kResumed[] = "resumed";
inline constexpr char kAwaited[] = "awaited";  // Resumed, but the device is away.
inline constexpr char kNotPaused[] = "not-paused";
// Of any request.
inline constexpr char kNoSuchDevice[] = "no-such-device";
inline constexpr char kRefused[] = "refused";
inline constexpr char kUnsupported[] = "unsupported";
inline constexpr char kFailed[] = "failed";  // The cause follows.

inline std::string pack(const Words& words) {
  std::string packet = std::string(kVersion) + '\0';
  for (const std::string& word : words) packet += word + '\0';
  return packet;
}

// Empty unless it is a packet of this version.
inline Words unpack(std::string_view packet) {
  if (!packet.starts_with(pack({})) || packet.back() != '\0') return {};
  Words words;
  for (size_t at = kVersion.size() + 1; at < packet.size(); at += words.back().size() + 1) {
    words.emplace_back(&packet[at]);
  }
  return words;
}

// Both are as one process sees them. In a user namespace, `nobody` stands for every outsider.
inline bool may_command(uid_t caller, uid_t owner) {
  constexpr uid_t kNobody = 65534;
  return caller == 0 || (caller == owner && caller != kNobody);
}

class Address {
 public:
  explicit Address(std::string_view name)
      : length_(name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1)) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return offsetof(sockaddr_un, sun_path) + 1 + length_; }

 private:
  sockaddr_un address_{AF_UNIX, {}};
  size_t length_;
};

}  // namespace rebound::protocol::command
