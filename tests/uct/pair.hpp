#pragma once

#include <gtest/gtest.h>

#include "child.hpp"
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

}  // namespace uct_test
