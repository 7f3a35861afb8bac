#include "transport/mappings.hpp"

#include <fstream>

#include "transport/handles.hpp"

namespace rebound::transport {

std::vector<Area> list_areas() {
  std::vector<Area> areas;
  std::ifstream maps("/proc/self/maps");
  Area area{};
  char dash = 0;
  std::string rights;
  std::string rest;
  while (maps >> std::hex >> area.begin >> dash >> area.end >> rights && std::getline(maps, rest)) {
    area.writable = rights.starts_with("rw");
    area.path = rest.substr(std::min(rest.find('/'), rest.size()));
    areas.push_back(area);
  }
  return areas;
}

bool has_hole(void* address, size_t length) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) % page_size();
  return msync(static_cast<std::byte*>(address) - offset, offset + length, MS_ASYNC) != 0;
}

bool is_writable(const void* address, size_t length) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  uintptr_t reached = begin;
  for (const Area& area : list_areas()) {
    if (area.writable && area.begin <= reached && reached < area.end) reached = area.end;
  }
  return reached - begin >= length;
}

}  // namespace rebound::transport
