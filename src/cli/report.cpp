#include "cli/report.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/environment.hpp"
#include "cli/error.hpp"
#include "recovery/counters.hpp"

namespace rebound::cli {
namespace {

using Json = nlohmann::ordered_json;
using recovery::Counters;

constexpr std::pair<const char*, std::atomic<uint64_t> Counters::*> kSummed[] = {
    {"bytes_sent", &Counters::bytes_sent},
    {"recoveries", &Counters::recoveries},
    {"moves", &Counters::moves},
    {"replayed", &Counters::replayed},
    {"failed_endpoints", &Counters::failed_endpoints},
};

std::filesystem::path make_private_folder() {
  const std::string parent = variable("TMPDIR").empty() ? "/tmp" : variable("TMPDIR");
  // Absolute, because ranks may run in another folder.
  std::string path = std::filesystem::absolute(parent) / "rebound-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw_errno("cannot make a folder in " + parent);
  return path;
}

// A process that was killed as it started may leave a short file; the rest reads as zero.
void read_counters(const std::filesystem::path& path, Counters& counters) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw_errno("cannot read " + path.string());
  file.read(reinterpret_cast<char*>(&counters), sizeof(counters));
}

void accumulate(Counters& total, const Counters& process) {
  for (const auto& [name, field] : kSummed) total.*field += process.*field;
  total.longest_pause_us = std::max<uint64_t>(total.longest_pause_us, process.longest_pause_us);
}

Json describe(const Counters& counters) {
  Json fields;
  for (const auto& [name, field] : kSummed) fields[name] = (counters.*field).load();
  fields["longest_pause_ms"] = static_cast<double>(counters.longest_pause_us) / 1000;
  return fields;
}

Json summarize(const std::filesystem::path& folder) {
  Counters total{};
  Json by_process = Json::array();
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    Counters process{};
    read_counters(entry.path(), process);
    accumulate(total, process);
    by_process.push_back(describe(process));
  }
  Json report = {{"processes", by_process.size()}};
  report.update(describe(total));
  report["by_process"] = by_process;
  return report;
}

}  // namespace

Report::Report(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "we"), std::fclose) {
  if (!file_) throw_errno("cannot write the report " + path_);
  counters_folder_ = make_private_folder();
}

Report::~Report() {
  std::error_code ignored;
  std::filesystem::remove_all(counters_folder_, ignored);
}

void Report::write() const {
  const std::string text = summarize(counters_folder_).dump(2) + "\n";
  if (std::fputs(text.c_str(), file_.get()) == EOF || std::fflush(file_.get()) == EOF) {
    throw_errno("cannot write the report " + path_);
  }
}

}  // namespace rebound::cli
