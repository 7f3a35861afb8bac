#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

namespace rebound::cli {

// Gathers the counters of a job's processes into one JSON file.
class Report {
 public:
  // Opens the file at once, so that a bad path costs no job.
  explicit Report(std::string path);
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report();

  // A private folder, in which each process leaves one file of recovery::Counters.
  const std::filesystem::path& counters_folder() const { return counters_folder_; }

  void write() const;

 private:
  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::filesystem::path counters_folder_;
};

}  // namespace rebound::cli
