// openEuler's provider, which makes up flush completions once the reset page has changed. It is
// modelled, with its defects, by keeping a copy of what the stock provider has been given.
// Everything here is for `Model::provider_flushes` only.
#pragma once

#include "nic/objects.hpp"

namespace hns_emu {

/// For a QP that is new, or has returned to RESET.
void track_queues(const Qp& qp);
void forget_queues(const Qp& qp);
void forget_queues(const Srq& srq);

/// The requests from `first` up to `end` have been posted.
void track_posts(const Qp& qp, const ibv_send_wr* first, const ibv_send_wr* end);
void track_posts(const Qp& qp, const ibv_recv_wr* first, const ibv_recv_wr* end);
void track_posts(const Srq& srq, const ibv_recv_wr* first, const ibv_recv_wr* end);

/// The stock provider has returned this completion.
void track_completion(const Cq& cq, const ibv_wc& completion);

/// Takes the place of a poll. Real CQEs that were not polled in time stay where they are.
int make_up_completions(const Cq& cq, int most, ibv_wc* completions);
/// Takes the place of ibv_start_poll.
int refuse_extended_poll();

}  // namespace hns_emu
