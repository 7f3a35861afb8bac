#include "supervisor/record.hpp"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "supervisor/system.hpp"

namespace hns_emu {

Record::Record(const std::string& what, const std::string& path)
    : failure_("cannot write " + what + " " + path) {
  if (path.empty()) return;
  file_ =
      UniqueFd(check(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), failure_));
}

void Record::write(const nlohmann::ordered_json& object) const {
  if (!file_) return;
  const std::string line = object.dump() + "\n";
  check(::write(file_.get(), line.data(), line.size()), failure_);
}

void Record::write(const Counts& counts) const {
  write(nlohmann::ordered_json{{"send_requests", counts.send_requests},
                               {"receive_requests", counts.receive_requests},
                               {"send_doorbells", counts.send_doorbells},
                               {"receive_doorbells", counts.receive_doorbells},
                               {"completions", counts.completions},
                               {"payload_bytes", counts.payload_bytes},
                               {"wire_bytes", counts.wire_bytes},
                               {"most_qps", counts.most_qps},
                               {"refused_qps", counts.refused_qps}});
}

}  // namespace hns_emu
