// Address vectors, partitions and reach. No test has an InfiniBand device, so this is all that
// covers it.
#include <gtest/gtest.h>

#include <cstring>

#include "transport/port.hpp"

namespace rebound::transport {
namespace {

using protocol::Fabric;
using protocol::PortAddress;

constexpr PortAddress infiniband(uint8_t subnet, uint8_t host) {
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, subnet, 0, 0, 0, 0, 0, 0, 0, host},
          static_cast<uint16_t>(0x100 + host),
          Fabric::kInfiniBand};
}

constexpr PortAddress ipv4(Fabric fabric, uint8_t host) {
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, host}, 0, fabric};
}

constexpr PortAddress ipv6(Fabric fabric, uint8_t host) {
  return {{0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, host, 0, 0, 0, 0, 0, 0, 0, host}, 0, fabric};
}

std::optional<uint16_t> index_in(const std::vector<uint16_t>& table,
                                 std::optional<uint16_t> wanted = std::nullopt) {
  return choose_pkey(table, wanted);
}

TEST(AddressVector, InfiniBandGoesByLid) {
  const Route route{.port = 2, .address = infiniband(0, 1), .path = {.service_level = 5}};
  const ibv_ah_attr vector = address_vector(route, infiniband(0, 7));
  EXPECT_EQ(vector.dlid, 0x107);
  EXPECT_EQ(vector.sl, 5);
  EXPECT_EQ(vector.port_num, 2);
  EXPECT_EQ(vector.is_global, 0);
}

TEST(AddressVector, RoceGoesByGidAndKeepsAClassOfZero) {
  const Route route{.port = 1, .gid_index = 9, .path = {.traffic_class = 0, .hop_limit = 3}};
  const PortAddress far = ipv6(Fabric::kRoceV2, 7);
  const ibv_ah_attr vector = address_vector(route, far);
  EXPECT_EQ(vector.is_global, 1);
  EXPECT_EQ(std::memcmp(vector.grh.dgid.raw, far.gid.data(), far.gid.size()), 0);
  EXPECT_EQ(vector.grh.sgid_index, 9);
  EXPECT_EQ(vector.grh.hop_limit, 3);
  EXPECT_EQ(vector.grh.traffic_class, 0);
}

TEST(Partition, ByDefaultTheFirstWithFullMembership) {
  EXPECT_EQ(index_in({0xffff, 0x8001}), 0);
  EXPECT_EQ(index_in({0x7fff, 0, 0x8001, 0x8002}), 2);
  EXPECT_EQ(index_in({0, 0x0003, 0x0004}), 1);
}

TEST(Partition, TheWantedOneWithEitherMembership) {
  EXPECT_EQ(index_in({0xffff, 0x0002, 0x8002}, 2), 2);
  EXPECT_EQ(index_in({0xffff, 0x0002, 0x8003}, 2), 1);
}

TEST(Partition, NoOtherTakesItsPlace) {
  EXPECT_FALSE(index_in({0xffff, 0x8003}, 2));
  EXPECT_FALSE(index_in({0, 0x8000}));
  EXPECT_FALSE(index_in({}));
}

TEST(Reach, InfiniBandWithinOneSubnet) {
  EXPECT_TRUE(infiniband(1, 1).reaches(infiniband(1, 2)));
  EXPECT_FALSE(infiniband(1, 1).reaches(infiniband(2, 1)));
  EXPECT_FALSE(infiniband(1, 1).reaches(ipv6(Fabric::kRoceV1, 1)));
}

TEST(Reach, RoceWithinOneVersionAndFamily) {
  for (const Fabric fabric : {Fabric::kRoceV1, Fabric::kRoceV2}) {
    EXPECT_TRUE(ipv4(fabric, 1).reaches(ipv4(fabric, 2)));
    EXPECT_TRUE(ipv6(fabric, 1).reaches(ipv6(fabric, 2)));
    EXPECT_FALSE(ipv4(fabric, 1).reaches(ipv6(fabric, 2)));
  }
  EXPECT_FALSE(ipv4(Fabric::kRoceV2, 1).reaches(ipv4(Fabric::kRoceV1, 2)));
}

TEST(Reach, AnAliasOnlyAnother) {
  const PortAddress port = ipv4(Fabric::kRoceV2, 1);
  PortAddress alias = port;
  alias.alias = 1;
  EXPECT_TRUE(alias.reaches(alias));
  EXPECT_FALSE(alias.reaches(port));
  EXPECT_FALSE(port.reaches(alias));
}

}  // namespace
}  // namespace rebound::transport
