// The rebound command: parses the command line and hands over to a subcommand.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <string_view>

#include "cli/error.hpp"
#include "cli/maintenance.hpp"
#include "cli/run.hpp"
#include "protocol/command.hpp"

namespace rebound::cli {
namespace {

constexpr char kUsage[] =
    "Usage: rebound run [--nic-only] [--report FILE] -- COMMAND...\n"
    "       rebound pause [--timeout SECONDS] DEVICE\n"
    "       rebound resume [--timeout SECONDS] DEVICE\n";

void add_run(CLI::App& app, const std::vector<std::string>& command, int& status) {
  const auto options = std::make_shared<RunOptions>(RunOptions{.command = command});
  CLI::App* subcommand = app.add_subcommand("run", "Run a command on Rebound");
  subcommand->footer(
      "The command and its arguments follow '--'. The exit status is the command's.");
  subcommand->add_flag("--nic-only", options->nic_only,
                       "Use the NIC inside a host too, in place of shared memory");
  subcommand->add_option("--report", options->report, "Write this host's totals as JSON")
      ->type_name("FILE");
  subcommand->callback([options, &status] {
    if (options->command.empty()) throw CLI::RequiredError("A command after '--'");
    status = run(*options);
  });
}

// CLI11's own checks let "nan" and an empty value pass.
std::string check_seconds(const std::string& text) {
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end == '\0' && seconds > 0 && seconds <= 1e6) return "";
  return "'" + text + "' is not a number of seconds above 0, up to a million";
}

void add_maintenance(CLI::App& app, const char* verb, const char* description,
                     const std::vector<std::string>& command, int& status) {
  const auto options = std::make_shared<MaintenanceOptions>(MaintenanceOptions{.verb = verb});
  CLI::App* subcommand = app.add_subcommand(verb, description);
  subcommand->footer(
      "It acts on your Rebound processes on this host, or for root on everyone's.\n"
      "The exit status is 0 only if all of them have complied.");
  subcommand->add_option("DEVICE", options->device, "An RDMA device, such as hns_0")
      ->type_name("")
      ->required();
  subcommand->add_option("--timeout", options->timeout, "Stop waiting after so long")
      ->type_name("SECONDS")
      ->check(check_seconds);
  subcommand->callback([options, &command, &status] {
    if (!command.empty()) throw CLI::ExtrasError(command);
    status = maintain(*options);
  });
}

int dispatch(int argc, char** argv) {
  // What follows "--" is the user's command, which the parser must not interpret.
  const int own_count =
      static_cast<int>(std::find(argv, argv + argc, std::string_view("--")) - argv);
  const std::vector<std::string> command(argv + std::min(own_count + 1, argc), argv + argc);

  int status = 0;
  CLI::App app("Turns resets of an RDMA NIC into pauses for UCX and MPI programs.", "rebound");
  app.require_subcommand(1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::string("rebound: ") + error.what() + '\n' + kUsage;
  });
  add_run(app, command, status);
  add_maintenance(app, protocol::command::kPause,
                  "Make running jobs close a device, and wait until they have", command, status);
  add_maintenance(app, protocol::command::kResume, "Let them use the device again", command,
                  status);
  try {
    app.parse(own_count, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kOwnFailure;
  }
  return status;
}

}  // namespace
}  // namespace rebound::cli

int main(int argc, char** argv) {
  try {
    return rebound::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rebound: %s\n", error.what());
    return rebound::cli::kOwnFailure;
  }
}
