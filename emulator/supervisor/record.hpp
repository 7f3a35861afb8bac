// A file of JSON lines that an option asks for.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "driver/probe.hpp"
#include "nic/unique_fd.hpp"

namespace hns_emu {

class Record {
 public:
  /// Opens the file at once, so that a bad path is refused before the run. With an empty path,
  /// nothing is written.
  Record(const std::string& what, const std::string& path);

  void write(const nlohmann::ordered_json& object) const;
  void write(const Counts& counts) const;

 private:
  std::string failure_;
  UniqueFd file_;
};

}  // namespace hns_emu
