// A row for each kind of fault in the NIC.
#include "rows.hpp"

namespace fault_test {
namespace {

constexpr uint32_t kBriefMs = 30;
// The NIC retransmits for 8 times 67 ms.
constexpr uint32_t kPastRetriesMs = 900;

Row pauses(const std::string& kind, int rounds) {
  return {kind, rounds, [kind](int count) {
            Job job;
            job.start();
            job.survive(kind, kBriefMs, count);
            job.end();
          }};
}

// The fault lasts for less than the retry time, and then for more.
Row pauses_with_device_open(const std::string& kind) {
  return {kind, 1, [kind](int count) {
            Job job;
            job.start();
            for (int round = 0; round < 2 * count; ++round) {
              strike(kind, device_of(round), kBriefMs);
              await_calm();
              job.await_traffic();
            }
            job.survive(kind, kPastRetriesMs, count);
            for (const int rank : job.ranks()) {
              require(job.status(rank).verbs.domains <= (devices_of(rank).spare.empty() ? 1 : 2),
                      "the device was opened again");
            }
            job.end();
          }};
}

// Three ranks have three links. One of those is rebuilt, so one rank must not notice.
void qp_fatal(int count) {
  Job job(3);
  job.start();
  for (int round = 0; round < count; ++round) {
    std::vector<Status> before;
    for (const int rank : job.ranks()) before.push_back(job.status(rank));
    strike("qp-fatal", device_of(round), kBriefMs);
    await_calm();
    job.await_traffic();
    int rebuilt = 0;
    for (const int rank : job.ranks()) {
      const Status now = job.status(rank);
      require(now.verbs.domains == 1, "the device was opened again");
      if (now.verbs.qps > before[rank].verbs.qps) {
        ++rebuilt;
      } else {
        require(
            now.paused == before[rank].paused && now.verbs.modifies == before[rank].verbs.modifies,
            "a rank with no part in the link noticed");
      }
    }
    require(rebuilt == 2, std::to_string(rebuilt) + " ranks made a QP, and not one link's two");
  }
  job.end();
}

// Besides the emulator's delays and refusals, no verb returns until the program's thread has sent
// and progressed a few more times. If that thread waited for recovery, neither would go on.
void verbs_busy(int count) {
  Job job;
  job.start();
  job.ask_all([](Rank& rank) {
    rank.extra = rank.node().connect(rank.lane_to(1 - rank.index).address);
    rank.node().on_message = [](uint8_t*, size_t, unsigned) { return UCS_OK; };
    rank.each_turn = [&rank] {
      const ssize_t sent = try_send(rank.extra.get(), Bytes(2000));
      require(sent >= 0 || sent == UCS_ERR_NO_RESOURCE, "a send failed");
      take_turn();
    };
    hold_verbs(true);
  });
  const VerbCounts before = job.status(0).verbs;
  job.survive("verbs-busy", 100, count);
  job.survive("reset", kBriefMs, 1);  // Which has everything made and registered again.
  const VerbCounts after = job.status(0).verbs;
  require(after.qps > before.qps && after.modifies > before.modifies &&
              after.registrations > before.registrations,
          "some verb was never held");
  job.ask_all([](Rank& rank) {
    hold_verbs(false);
    rank.each_turn = nullptr;
    check(flush({&rank.node()}, rank.extra.get()));
  });
  job.end();
}

// Two jobs lose the device: one has error handlers, and one has none.
Row never_returns(const std::string& kind, const std::string& cause) {
  return {kind, 1, [=](int) {
            const auto timeout = shorten_timeout();
            Job handling;
            Job heedless;
            handling.start();
            heedless.open(false);
            heedless.connect();
            heedless.flow();
            handling.foresee_failure();
            // A rank on a healthy device can only point to its peer.
            const auto words = [&](int rank) {
              return std::vector{device_of(rank) + ":1",
                                 device_of(rank) == device_of(0) ? cause : "the peer at"};
            };

            const auto start = Clock::now();
            strike(kind, device_of(0), kBriefMs);
            handling.await("a failure", [&] {
              return handling.status(0).failures + handling.status(1).failures > 0;
            });
            require(Clock::now() - start >= timeout, "it failed before the time-out");
            // Closing a stuck device takes seconds for each object.
            require(kind == "stuck" || Clock::now() - start < timeout + 10s,
                    "it failed long after the time-out");
            for (const int rank : {0, 1}) {
              const ucs_status_t status = handling.await_failure(rank, 1 - rank);
              require(status == UCS_ERR_ENDPOINT_TIMEOUT, ucs_status_string(status));
              require(heedless[rank].wait() == EXIT_FAILURE, "no error ended the process");
              require_one_error(heedless[rank], words(rank));
            }
            handling.end();
            for (const int rank : {0, 1}) require_one_error(handling[rank], words(rank));
          }};
}

}  // namespace

void require_one_error(const Process& process, const std::vector<std::string>& words) {
  const std::vector<std::string> errors = process.lines_with(" ERROR ");
  require(errors.size() == 1, std::to_string(errors.size()) + " errors were logged, and not one");
  for (const std::string& word : words) {
    require(errors[0].find(word) != std::string::npos, "the error does not say: " + word);
  }
}

Rows nic_rows() {
  return {pauses("reset", 5),
          pauses("reset-all", 5),
          pauses("reset-again", 5),
          pauses("rename", 4),
          pauses_with_device_open("port-flap"),
          pauses_with_device_open("gid-change"),
          {"qp-fatal", 5, qp_fatal},
          pauses("cq-error", 6),
          pauses_with_device_open("blackhole"),
          {"verbs-busy", 3, verbs_busy},
          never_returns("gone", "the device has not come back"),
          never_returns("stuck", "the reset never finished")};
}

}  // namespace fault_test
