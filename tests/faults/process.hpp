#pragma once

#include <cstring>

#include "child.hpp"
#include "emulator/nic/unique_fd.hpp"
#include "rank.hpp"

namespace fault_test {

using Fd = hns_emu::UniqueFd;
// Takes what the named system call has returned, or throws.
Fd checked(int fd, const std::string& call);
std::array<Fd, 2> socket_pair();

// All that is in the file.
std::string contents(const Fd& file);

// Zeroed pages, which forked processes share.
Owned<void*> map_shared(size_t length);

// The devices of a rank, which uses the first port of each.
struct Devices {
  // From HOME, HOME+STANDBY, or HOME,OTHER for two that UCX_NET_DEVICES allows.
  explicit Devices(const std::string& word);
  // For the module that this process will load.
  void set_environment() const;

  std::string home;
  std::string spare;  // Empty if it has none.
  bool stands_by = false;
};

// A rank, as the test sees it from outside.
class Process {
 public:
  Process(int index, int size, Lanes& lanes, const Devices& devices);
  // Prints the rank's last lines, if the row is failing.
  ~Process();

  // Runs the lambda in the rank. It must capture by value.
  template <class Lambda>
  auto ask(const Lambda& lambda) {
    using Result = std::invoke_result_t<Lambda, Rank&>;
    post(lambda);
    const Order answer = collect();
    if constexpr (!std::is_void_v<Result>) {
      static_assert(std::is_trivially_copyable_v<Result> && sizeof(Result) <= sizeof answer.bytes);
      Result result;
      std::memcpy(&result, answer.bytes.data(), sizeof result);
      return result;
    }
  }

  // The two halves of ask().
  template <class Lambda>
  void post(const Lambda& lambda) {
    static_assert(std::is_trivially_copyable_v<Lambda> && sizeof lambda <= sizeof Order::bytes);
    Order order{[](Rank& rank, void* bytes) {
      const Lambda copy = *static_cast<Lambda*>(bytes);
      if constexpr (std::is_void_v<decltype(copy(rank))>) {
        copy(rank);
      } else {
        new (bytes) auto(copy(rank));
      }
    }};
    new (order.bytes.data()) Lambda(lambda);
    send_order(order);
  }
  Order collect();

  bool has_stopped() const;
  bool has_ended() const;
  // Its exit status, once it has ended.
  int wait();
  void kill();
  // Closes its node and exits, which must succeed.
  void close();
  void signal(int number) const { child_.signal(number); }
  pid_t pid() const { return child_.pid(); }
  // Whether it has yet to be waited for.
  bool present() const { return pid() > 0; }

  // What it has printed, and the lines of that which contain `text`.
  std::string output() const { return contents(output_); }
  std::vector<std::string> lines_with(const std::string& text) const;

 private:
  void send_order(const Order& order) const;

  const std::string name_;
  const Fd output_;
  std::array<Fd, 2> orders_;
  Child child_;
};

}  // namespace fault_test
