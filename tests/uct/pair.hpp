#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "node.hpp"

namespace uct_test {

// Two interfaces in this process, and an endpoint from one to the other.
class Pair : public testing::Test {
 protected:
  ucs_status_t get(const uct_iov_t& iov, const Memory& remote) {
    Completion completion;
    submit(both, [&] {
      return uct_ep_get_zcopy(ep.get(), &iov, 1, remote.address(), remote.key(), &completion);
    });
    progress_until(both, [&] { return completion.done(); });
    return completion.status;
  }

  Node near;
  Node far;
  const Nodes both{&near, &far};
  Endpoint ep = near.connect(far.address());
};

// A forked process, which is killed if it outlives this.
class Child {
 public:
  explicit Child(const std::function<void()>& body) : pid_((std::fflush(nullptr), fork())) {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    outages().paused = outages().resumed = 0;
    try {
      body();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "child: %s\n", error.what());
    }
    _exit(99);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ <= 0) return;
    signal(SIGKILL);
    wait();
  }

  void signal(int number) const { kill(pid_, number); }
  // Its exit status, or -1 after a signal.
  int wait() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  pid_t pid_;
};

}  // namespace uct_test
