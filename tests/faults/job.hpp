#pragma once

#include <deque>

#include "process.hpp"
#include "verbs_watch.hpp"

namespace fault_test {

using Clock = std::chrono::steady_clock;

// Those of the command line. The ranks take them in turn.
std::vector<Devices>& devices();
const Devices& devices_of(int rank);
// Its home, and the one that it can move to.
const std::string& device_of(int rank);
const std::string& spare_of(int rank);

// As in hns_emu, but in the rig too. A fault first waits for the one before it.
void strike(const std::string& kind, const std::string& device, uint32_t down_ms);
void await_calm();
// A fault of this length lasts until release().
constexpr uint32_t kHeld = 3'600'000;
// A reset that lasts until release(). In the rig it lasts two seconds.
void hold_in_reset(const std::string& device);
void release();

struct Status {
  int paused;
  int resumed;
  int moved;
  int returned;
  long replayed;
  size_t failures;
  VerbCounts verbs;
};

// Ranks in processes of their own, with a mix from each to each. The test's process opens no
// device, so it can fork, stop and kill them freely.
class Job {
 public:
  // It only forks the ranks. They inherit the environment, and with it their settings.
  explicit Job(int size = 2);

  Process& operator[](int rank) { return processes_[rank]; }
  Lanes& lanes() const { return *static_cast<Lanes*>(shared_.get()); }

  // Runs the lambda in all ranks that are left, at once.
  template <class Lambda>
  void ask_all(const Lambda& lambda) {
    for (const int rank : ranks()) processes_[rank].post(lambda);
    for (const int rank : ranks()) processes_[rank].collect();
  }

  void open(bool handles_errors = true);
  void connect();
  // Returns once traffic is getting through.
  void flow();
  // Those three.
  void start();

  // Returns once each lane has carried something that was sent after this call.
  void await_traffic();
  void await_traffic(int from, int to);
  // Starts a fault of the rank's home device, and returns once the rank has moved to its spare.
  void drive_away(int rank, const std::string& kind, uint32_t down_ms);
  // Returns once it has moved back, and traffic is getting through.
  void await_return(int rank);
  // Strikes each device in turn, until there have been `count` recoveries and work was replayed.
  // If there is a spare that helps, a rank must have moved too.
  void survive(const std::string& kind, uint32_t down_ms, int count);
  // Stops the traffic, and checks every byte of it.
  void settle();
  // Settles, requires that no endpoint has failed unforeseen, and lets the ranks close.
  void end();

  // The traffic from and to the last rank may fail from now on.
  void foresee_failure();
  // Waits for that, from `rank` to `far`. The handler must be called once, and all operations must
  // complete with its status, which is returned.
  ucs_status_t await_failure(int rank, int far);

  Status status(int rank);
  // Throws if a rank ends meanwhile, or after two minutes.
  void await(const std::string& what, const std::function<bool()>& done);
  std::vector<int> ranks() const;

 private:
  Status total();

  const Owned<void*> shared_;
  std::deque<Process> processes_;
};

}  // namespace fault_test
