#pragma once

#include <chrono>
#include <string>

#include "process.hpp"
#include "transport/port.hpp"

namespace pause_bench {

using Clock = std::chrono::system_clock;  // The one that the kernel stamps datagrams with.
namespace verbs = rebound::transport;

// An open device, and how a plain verbs program follows it through a reset.
class Opened {
 public:
  explicit Opened(std::string name);

  ibv_context& context() const { return *context_; }
  void await_removal() const;
  // Everything on the old context must be gone.
  void reopen();
  void await_port() const;

 private:
  bool try_to_open();

  const std::string name_;
  verbs::Context context_;
};

// The least that a program must do to get a message through after a reset. It keeps no log, does
// all it can before its port is up, and has a standing connection for the exchange.
class Bare {
 public:
  Bare(const std::string& device, const cases::Line& peer);

  // Waits for the device to go and to return.
  void outlive_reset();
  // Each connects the present QP and moves one message.
  void send();
  // A side that was not reset hears of it from the sender, and only then replaces its QP.
  Clock::time_point receive(bool replaces_qp);

 private:
  struct End {
    rebound::protocol::PortAddress port;
    uint32_t qp;
  };

  void build();
  void create_qp();
  void connect(const End& far);
  void await_completion();

  const cases::Line& peer_;
  Opened device_;
  const verbs::Route route_;
  uint64_t message_ = 0;
  verbs::Pd pd_;
  verbs::Cq cq_;
  verbs::Mr mr_;
  verbs::Qp qp_;
};

}  // namespace pause_bench
