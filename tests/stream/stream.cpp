// Two processes stream tagged messages of 0 B to 8 MiB to each other until STOP_FILE appears. Each
// checks order, count and every byte, and overwrites each buffer the moment that it completes.
//   stream SEED STOP_FILE STALL_SECONDS
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kLongest = 8 << 20;
constexpr size_t kWindow = 6;
constexpr ucp_tag_t kLast = ucp_tag_t{1} << 63;  // On an empty message whose number is the count.
constexpr uint8_t kSpoilt = 0xdd;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void check(ucs_status_t status, const char* what) {
  if (status != UCS_OK)
    throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
}

// What one direction carries, known to both ends.
class Script {
 public:
  explicit Script(uint64_t seed) : seed_(seed), noise_(kLongest + 65536) {
    std::mt19937_64 random(seed);
    for (size_t i = 0; i < noise_.size(); i += 8) {
      const uint64_t word = random();
      std::memcpy(&noise_[i], &word, sizeof word);
    }
  }

  // Both extremes come first. After that each power of two is about as likely, in runs of small
  // messages and of any size, so that a reset can find either kind in flight.
  size_t length(uint64_t number) const {
    if (number < 2) return number * kLongest;
    const uint64_t draw = mix(number);
    const uint64_t bits = mix(~(number / 64)) % 8 == 0 ? draw % 24 : draw % 15;
    return (draw >> 8) % ((uint64_t{1} << bits) + 1);
  }
  const uint8_t* bytes(uint64_t number) const { return &noise_[number % 65521]; }

 private:
  uint64_t mix(uint64_t number) const {
    number = (number + seed_) * 0x9e3779b97f4a7c15;
    number = (number ^ number >> 32) * 0xd6e8feb86659fd93;
    return number ^ number >> 32;
  }

  uint64_t seed_;
  std::vector<uint8_t> noise_;
};

struct Slot {
  std::vector<uint8_t> buffer = std::vector<uint8_t>(kLongest, kSpoilt);
  bool busy = false;
  uint64_t number = 0;
  size_t length = 0;  // Of its last use.
};

class Stream {
 public:
  Stream(uint64_t seed, int side, int socket)
      : outgoing_(2 * seed + side), incoming_(2 * seed + 1 - side), socket_(socket) {
    const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context = nullptr;
    check(ucp_init(&params, nullptr, &context), "ucp_init");
    context_.reset(context);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &defaults, &worker), "ucp_worker_create");
    worker_.reset(worker);
    connect();
  }

  void run(const char* stop_file, std::chrono::seconds patience) {
    auto moved = Clock::now();
    auto looked = moved;
    for (uint64_t seen = 0; !(sent_last_ && got_last_ && completed_ == sent_ + received_);) {
      send();
      receive();
      if (ucp_worker_progress(worker_.get()) == 0) sched_yield();
      require(error_.empty(), error_);
      const auto now = Clock::now();
      if (std::exchange(seen, completed_) != completed_) moved = now;
      require(now - moved < patience, "stalled at message " + std::to_string(received_));
      if (now - looked < std::chrono::milliseconds(50)) continue;
      looked = now;
      stopping_ = access(stop_file, F_OK) == 0;
    }
    // Neither leaves while the other may still need it for a rendezvous.
    require(write(socket_, "", 1) == 1, "the peer has gone");
    for (char done = 0; recv(socket_, &done, 1, MSG_DONTWAIT) < 0;)
      ucp_worker_progress(worker_.get());
    std::printf("{\"sent\": %lu, \"received\": %lu, \"bytes\": %lu}\n", sent_, received_, bytes_);
  }

 private:
  struct Request {
    Stream* stream;
    Slot slot;
  };

  void connect() {
    ucp_address_t* mine = nullptr;
    size_t length = 0;
    check(ucp_worker_get_address(worker_.get(), &mine, &length), "ucp_worker_get_address");
    const bool told = write(socket_, mine, length) > 0;
    ucp_worker_release_address(worker_.get(), mine);
    std::array<char, 8192> theirs;
    require(told && read(socket_, theirs.data(), theirs.size()) > 0, "the peer has gone");
    const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 .address = reinterpret_cast<ucp_address_t*>(theirs.data())};
    check(ucp_ep_create(worker_.get(), &params, &ep_), "ucp_ep_create");
  }

  // A NIC that wrote to a buffer after its completion shows here.
  Request* take(std::array<Request, kWindow>& requests, uint64_t number) {
    Request& request = requests[number % kWindow];
    Slot& slot = request.slot;
    if (slot.busy) return nullptr;
    const uint8_t* bytes = slot.buffer.data();
    require(bytes[0] == kSpoilt &&
                (slot.length == 0 || std::memcmp(bytes, bytes + 1, slot.length - 1) == 0),
            "wrong: the buffer of message " + std::to_string(slot.number) + " changed afterwards");
    request.stream = this;
    slot.busy = true;
    slot.number = number;
    return &request;
  }

  void finish(Slot& slot, ucs_status_t status) {
    if (status != UCS_OK) error_ = std::string("an operation failed: ") + ucs_status_string(status);
    std::memset(slot.buffer.data(), kSpoilt, slot.length);
    slot.busy = false;
    ++completed_;
  }

  static void on_sent(void* handle, ucs_status_t status, void* argument) {
    auto& [stream, slot] = *static_cast<Request*>(argument);
    stream->finish(slot, status);
    if (handle) ucp_request_free(handle);
  }

  static void on_received(void* handle, ucs_status_t status, const ucp_tag_recv_info_t* info,
                          void* argument) {
    auto& [stream, slot] = *static_cast<Request*>(argument);
    if (status == UCS_OK &&
        std::memcmp(slot.buffer.data(), stream->incoming_.bytes(slot.number), info->length) != 0) {
      stream->error_ = "wrong bytes in message " + std::to_string(slot.number);
    }
    stream->bytes_ += slot.length;
    stream->finish(slot, status);
    ucp_request_free(handle);
  }

  void send() {
    for (size_t burst = 0; burst < 3 * kWindow && !sent_last_; ++burst) {
      Request* request = take(sends_, sent_);
      if (!request) return;
      sent_last_ = stopping_;
      Slot& slot = request->slot;
      slot.length = sent_last_ ? 0 : outgoing_.length(sent_);
      std::memcpy(slot.buffer.data(), outgoing_.bytes(sent_), slot.length);
      const ucp_request_param_t params{
          .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
          .cb = {.send = on_sent},
          .user_data = request};
      ucs_status_ptr_t handle = ucp_tag_send_nbx(ep_, slot.buffer.data(), slot.length,
                                                 sent_++ | (sent_last_ ? kLast : 0), &params);
      if (!UCS_PTR_IS_PTR(handle)) on_sent(nullptr, UCS_PTR_STATUS(handle), request);
    }
  }

  // Any tag matches, so messages are seen in the order in which they arrive.
  void receive() {
    while (!receives_[received_ % kWindow].slot.busy) {
      ucp_tag_recv_info_t info;
      ucp_tag_message_h message = ucp_tag_probe_nb(worker_.get(), 0, 0, 1, &info);
      if (!message) return;
      const uint64_t number = info.sender_tag & ~kLast;
      require(number == received_ && !got_last_, "wrong order: message " + std::to_string(number) +
                                                     " came for " + std::to_string(received_));
      got_last_ = (info.sender_tag & kLast) != 0;
      require(info.length == (got_last_ ? 0 : incoming_.length(number)),
              "wrong length of message " + std::to_string(number));
      Request* request = take(receives_, received_++);
      request->slot.length = info.length;
      const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                       UCP_OP_ATTR_FIELD_USER_DATA |
                                                       UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                       .cb = {.recv = on_received},
                                       .user_data = request};
      require(UCS_PTR_IS_PTR(ucp_tag_msg_recv_nbx(worker_.get(), request->slot.buffer.data(),
                                                  info.length, message, &params)),
              "a receive was refused");
    }
  }

  const Script outgoing_;
  const Script incoming_;
  const int socket_;
  std::array<Request, kWindow> sends_;
  std::array<Request, kWindow> receives_;
  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
  ucp_ep_h ep_ = nullptr;  // The worker's.
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  uint64_t completed_ = 0;
  uint64_t bytes_ = 0;
  bool stopping_ = false;
  bool sent_last_ = false;
  bool got_last_ = false;
  std::string error_;
};

}  // namespace

int main(int argc, char** argv) {
  std::array<int, 2> sockets{};
  if (argc != 4 || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) != 0) return 2;
  const pid_t child = fork();
  const int side = child == 0 ? 1 : 0;
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  close(sockets[1 - side]);
  // STREAM_DEVICES_0 and STREAM_DEVICES_1 give each side devices of its own; so for the standby.
  for (const auto& [prefix, setting] : {std::pair("STREAM_DEVICES_", "UCX_NET_DEVICES"),
                                        {"STREAM_STANDBY_", "UCX_REBOUND_STANDBY_DEVICES"}}) {
    if (const char* own = getenv((prefix + std::to_string(side)).c_str())) setenv(setting, own, 1);
  }
  std::unique_ptr<Stream> stream;
  try {
    stream = std::make_unique<Stream>(std::stoull(argv[1]), side, sockets[side]);
    stream->run(argv[2], std::chrono::seconds(std::stoi(argv[3])));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "stream: side %d: %s\n", side, error.what());
    _exit(1);
  }
  stream.reset();
  int status = 0;
  return child == 0 || (waitpid(child, &status, 0) == child && status == 0) ? 0 : 1;
}
