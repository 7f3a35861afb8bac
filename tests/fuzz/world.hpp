#pragma once

#include <infiniband/verbs.h>

#include <deque>

#include "input.hpp"
#include "transport/clock.hpp"
#include "transport/device.hpp"

namespace rebound::fuzz {

// A work request that the product has posted.
struct Request {
  ibv_wr_opcode opcode;
  uint64_t ticket;
  bool signalled;
  uint32_t rkey;
  Octets frame;
};

// All that lies outside the product: libibverbs, the clock and chance, replaced at link time. The
// NIC only takes notes, as the fuzzer is the far end. Each input gets a new one.
struct World {
  World();
  ~World();

  std::deque<Request> posted;
  std::vector<ibv_qp_attr> connections;  // Each move to RTR.
  int objects = 0;
  int qps = 0;
  uint32_t last_handle = 0;
  uint64_t draws = 0;
  transport::Time now{std::chrono::hours(1)};
};

World& world();

// The one device, opened.
struct Host {
  Host();

  const transport::Port& port() const { return device.info().ports.front(); }

  World world;
  transport::Signal alarm;
  transport::Device device;
};

// What an honest peer would say of itself.
inline constexpr protocol::Ip kFarHost{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 2};
inline constexpr protocol::InterfaceAddress kFarInterface{77, {kFarHost}, 7000, {}};
inline constexpr protocol::PortAddress kFarPort{kFarHost, 0, protocol::Fabric::kRoceV2,
                                                IBV_MTU_4096, 0};

}  // namespace rebound::fuzz
