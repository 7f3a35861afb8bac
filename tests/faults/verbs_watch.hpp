#pragma once

// The test program stands between the module and libibverbs, to see what recovery does there.
namespace fault_test {

// Calls so far in this process.
struct VerbCounts {
  int domains;  // One for each time that the device is opened for use.
  int qps;
  int modifies;
  int registrations;
};
VerbCounts verb_counts();

// From now on each verb that can block does, until the calling thread has called take_turn() a few
// times. If that thread makes such a call itself, or stops taking turns, the process is ended.
void hold_verbs(bool hold);
void take_turn();

// The process gets SIGSTOP in its next ibv_create_qp.
void stop_at_next_qp();

}  // namespace fault_test
