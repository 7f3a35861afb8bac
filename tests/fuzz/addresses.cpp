// Gives arbitrary device and interface addresses to the code that compares, names and dials them.
#include <arpa/inet.h>

#include "callee.hpp"

namespace rebound::fuzz {
namespace {

using protocol::Fabric;
using protocol::InterfaceAddress;
using protocol::PortAddress;

template <class Address>
Address variant_of(const Address& honest, Input& input) {
  if (input.one_in(4)) return input.any<Address>();
  Octets bytes;
  append(bytes, bytes_of(honest));
  input.damage(bytes, sizeof honest);
  bytes.resize(sizeof honest);
  return protocol::load<Address>(bytes.data());
}

void check_reach(const PortAddress& a, const PortAddress& b, const PortAddress& c) {
  require(a.reaches(a), "a port reaches itself");
  require(a.reaches(b) == b.reaches(a), "both ends agree on reach");
  if (!a.reaches(b)) return reached("a port out of reach");
  require(a.reaches(c) == b.reaches(c), "reach divides ports into classes");
  require(a.fabric == b.fabric && a.alias == b.alias, "reach stays within a fabric");
  if (a.fabric == Fabric::kInfiniBand) {
    require(std::memcmp(a.gid.data(), b.gid.data(), 8) == 0, "reach stays within a subnet");
    reached("an InfiniBand subnet");
  }
}

void check_vector(const PortAddress& near, const PortAddress& far) {
  const ibv_ah_attr vector = transport::address_vector({1, 3, 0, near, {}}, far);
  require(far.fabric == Fabric::kInfiniBand
              ? vector.dlid == far.lid && vector.is_global == 0
              : vector.is_global == 1 && std::ranges::equal(vector.grh.dgid.raw, far.gid),
          "an address vector leads to the far port");
}

void check_name(const protocol::Ip& host, uint16_t port) {
  const std::string name = recovery::to_string(host, port);
  const size_t colon = name.rfind(':');
  require(name.substr(colon + 1) == std::to_string(port), "a name ends in the port");
  std::string text = name.substr(0, colon);
  std::erase_if(text, [](char each) { return each == '[' || each == ']'; });
  if (protocol::is_ipv4(host)) text.insert(0, "::ffff:");
  protocol::Ip again{};
  require(inet_pton(AF_INET6, text.c_str(), again.data()) == 1 && again == host,
          "a name reads back as its address");
}

// Nobody answers there, in one way or another.
void check_dialing(const InterfaceAddress& far, Input& input) {
  using State = recovery::Call::State;
  constexpr std::array kFates{State::kLost, State::kRefused, State::kDialing, State::kIncompatible};
  Callee callee;
  callee.send_to(far);
  bool dialed = false;
  for (auto waited = 0ms; callee.sender.failure.fault == transport::Fault::kNone; waited += 500ms) {
    require(waited <= Callee::kTimeout + 1s, "an endpoint to nowhere fails within the time-out");
    callee.pass(500ms);
    for (Switchboard::Dialed* call : callee.board.calls) {
      require(call->host != protocol::Ip{} && call->port == far.port &&
                  std::ranges::count(far.hosts, call->host) != 0 &&
                  call->greeting.to_token == far.token,
              "calls go only where the address says");
      if (call->host != far.hosts[0]) reached("a second host");
      call->state = kFates.at(input.below(kFates.size()));
      dialed = true;
    }
  }
  require(dialed && callee.sender.failure.cause.find(recovery::to_string(far.hosts[0], far.port)) !=
                        std::string::npos,
          "the failure names the address");
  require(callee.world.posted.empty(), "nothing is sent without a link");
}

}  // namespace

void test(Input& input) {
  PortAddress first = kFarPort;
  first.fabric = static_cast<Fabric>(input.below(3));
  first = variant_of(first, input);
  const PortAddress second = variant_of(first, input);
  check_reach(first, second, variant_of(second, input));
  check_vector(first, second);

  InterfaceAddress sent = variant_of(kFarInterface, input);
  if (input.one_in(8))
    std::ranges::fill(std::as_writable_bytes(std::span(&sent, 1)).first(input.below(sizeof sent)),
                      std::byte{});
  for (const protocol::Ip& host : sent.hosts) check_name(host, sent.port);
  const std::optional<InterfaceAddress> far = protocol::read_interface_address(&sent);
  require(far.has_value() == (sent.token != 0 && sent.port != 0 && sent.hosts[0] != protocol::Ip{}),
          "just the addresses that no interface can have are rejected");
  if (!far) return reached("a rejected address");
  require(std::ranges::equal(bytes_of(*far), bytes_of(sent)), "an address survives packing");
  check_dialing(*far, input);
}

}  // namespace rebound::fuzz
