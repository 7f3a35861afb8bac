# shellcheck shell=bash
# The ways in which scripts/mutants breaks the product.
#   mutant NAME CATCHER [short]   CATCHER is simulator, peers, full-host, stream, row:ROW, or
#                                 FOLDER:TEST for a unit test.
#   change FILE OLD NEW           OLD must occur once in src/FILE. In NEW, @ stands for OLD.

# Exactly once.

trust_the_ack() {
  # Frames leave the log when the NIC has completed them. So short a queue signals every request.
  change transport/link.cpp 'depth_(queues.epoch().limits().queue_depth)' \
    'depth_(std::min(7U, queues.epoch().limits().queue_depth))'
  change transport/channel_post.cpp 'link_->complete(ticket);' \
    '@ if (ticket == link_->last_ticket() && log_.all_posted()) acknowledge(log_.frames(), log_.released());'
  # So the peer's count has no say, and the peer carries on after a gap.
  change transport/channel_receive.cpp 'protocol::widen(header.received, log_.acked())' \
    'static_cast<int16_t>(header.received - log_.acked()) < 0 ? log_.acked() : @'
  change transport/channel_receive.cpp 'if (cargo == Cargo::kControl) {' \
    'while (cargo != Cargo::kControl && inbound_.classify(number) == protocol::Inbound::Arrival::kGap)
       inbound_.accept(Cargo::kStores);
     @'
  change transport/channel_fault.cpp 'acknowledge(counts.received,' \
    'acknowledge(std::max(counts.received, log_.acked()),'
}
mutant trust-the-ack simulator short
trust_the_ack
mutant trust-the-ack-on-the-emulator stream short
trust_the_ack
mutant trust-the-ack-in-a-row row:reset=40
trust_the_ack

mutant replay-an-atomic simulator short
change transport/channel_fault.cpp '  take_final_counts(counts);' \
  'auto* old = static_cast<Buffer*>(log_.entries().front());
   if (old && old->type == Entry::Type::kFrame && old->kind >= protocol::Kind::kAtomic &&
       old->number <= counts.received) {
     Buffer& copy = interface_.buffers_.take();
     std::copy_n(old->body(), copy.length = old->length, copy.body());
     copy.kind = old->kind;
     open_ = nullptr;
     log_frame(copy, old->sender, old->cargo);
   }
   @'

mutant ignore-the-peers-count simulator
change transport/channel_fault.cpp '  take_final_counts(counts);' 'if (counts.refused != 0) @'

# With the right counts no frame is sent twice, so the simulated NIC has to repeat one.
mutant drop-the-duplicate-check simulator short
change transport/channel_receive.cpp 'arrival != protocol::Inbound::Arrival::kNext' \
  'arrival == protocol::Inbound::Arrival::kGap'

mutant send-cancelled-frames simulator
change transport/channel_post.cpp 'if (frame.cancelled)' 'if (false)'

mutant close-without-lingering simulator
change recovery/peer_calls.cpp 'if (!channel_->log_is_empty())' 'if (false)'

# Order.

pass_gets() {
  change transport/channel_post.cpp 'Entry* entry = log_.next();' \
    "log_.entries().for_each([](Entry& e) {
       if (e.type == Entry::Type::kFrame && e.cargo == protocol::Cargo::$1) e.after_read = 0;
     }); @"
}
mutant store-passes-get simulator short
pass_gets kStores

mutant write-passes-get simulator
change protocol/log.cpp 'read.range.overlaps(range)' 'false'

mutant write-passes-store simulator
change protocol/log.cpp 'last_store_over(range, false)' 'fenced_frame_'

mutant get-passes-store simulator
change protocol/log.cpp 'last_store_over(range, true)' 'fenced_frame_'

mutant get-passes-write simulator
change protocol/log.cpp 'last_store_over(range, true)' 'last_store_over(range, false)'

mutant fenced-write-passes-store simulator
change protocol/log.cpp 'return {range, tail, fenced_frame_};' 'return {range, tail, 0};'

mutant fenced-write-passes-get simulator
change protocol/log.cpp 'write.after_read = fenced_read_;' ''

mutant fenced-message-passes-get simulator
pass_gets kMessages

mutant pass-a-tail simulator short
change protocol/log.cpp 'stored.end + entry->tail' 'stored.end'

mutant skip-the-search-for-tails simulator
change protocol/log.cpp ' && !tails_.overlaps(range)' ''

mutant share-a-frame-that-the-write-awaits simulator
change protocol/log.cpp 'plan.after_frame < frame.number' 'true'

mutant share-a-frame-of-plain-stores 'protocol:LogTest.*'
change protocol/log.cpp 'const Entry* before = entries_.before(frame);' \
  'return plan.after_frame < frame.number; @'

# Hands off.

mutant skip-the-device-fence simulator short
change recovery/device_recovery.cpp '!nic_.disassociated()' 'false'

mutant skip-the-links-proof simulator short
change recovery/links.cpp 'queues_->epoch().prove_working();' ''

mutant complete-before-the-nic simulator short
change transport/channel_receive.cpp 'write.ticket == 0' '(write.ticket = 0) == 0'

mutant cancel-without-the-fence simulator
change transport/channel_fault.cpp 'if (transfer.ticket != 0) return;' 'transfer.ticket = 0;'

mutant invalidate-without-the-fence simulator
change recovery/peer_fences.cpp 'lease.waiters.push_back(waiter);' ''

mutant store-outside-the-region simulator
change transport/channel_receive.cpp 'region->allows(' 'true | @'

# What is left of old hardware.

post_a_stale_key() {
  change transport/channel_post.cpp 'key.epoch == link_->far_epoch()' 'key.epoch != 0'
}
mutant post-a-stale-key simulator short
post_a_stale_key
mutant post-a-stale-key-in-a-row row:reset=40
post_a_stale_key

mutant keep-keys-across-links simulator
change transport/channel_fault.cpp 'grants_ = {};' ''

mutant ignore-the-reset-page simulator short
change transport/epoch.cpp 'page_ = hns::ResetPage(*context_);' ';'

# Either defence is enough where there is a reset page.
mutant believe-made-up-completions simulator
change transport/interface.cpp 'if (count < 0) queues.' 'if (count > 0) return count; @'
change transport/interface.cpp 'shared->suspect(completion.wr_id);' \
  'shared->complete(*reinterpret_cast<Buffer*>(completion.wr_id));'

# An offer's count is taken after the fence, so only a goodbye's shows this.
mutant believe-a-stopped-link simulator
change transport/channel_receive.cpp 'link ? link->channel() : nullptr' \
  'link ? link->last_channel() : nullptr'

mutant reuse-a-psn simulator
change transport/link.cpp 'random_number() & 0xffffff' '0'

# Fresh PSNs keep the old peer's packets out too, so only a direct test can tell.
mutant reuse-a-reserved-qp-number 'recovery:Links.*'
change recovery/links.cpp 'qp != own && reserved_.contains(qp)' 'false'

mutant accept-an-old-offer simulator short
change protocol/handshake.cpp 'if (offer.link < link_)' 'if (false)'

mutant leak-a-registration simulator
change transport/pins.cpp 'abandoned_.push_back(std::move(mr));' 'mr.release();'

# Nobody awake, and never a hang.

mutant serve-only-when-polled simulator
change recovery/rail.cpp 'links_.queues()->take_events();' '@ return;'

mutant wake-no-sleeper simulator
change transport/interface.cpp 'armed_ = true;' ''

mutant no-time-out simulator short
change recovery/peer.cpp 'if (waited_ < site_.timeout) return;' 'return;'

mutant no-deadline-for-silence simulator
change transport/channel_post.cpp 'break_link("the peer has gone silent");' ''

mutant tick-with-a-stale-time simulator
change transport/interface.cpp 'tick_at_ = kNever;' 'if (tick_at_.load() == now) @'

mutant count-a-stopped-peers-time simulator
change recovery/peer.cpp 'call_->state == Call::State::kUnanswered' 'false'

mutant count-its-own-stopped-time simulator
change recovery/poller.cpp 'return reading - stopped_;' 'return reading;'

# At the QP limit.

mutant never-park simulator
change recovery/peer_turns.cpp 'if (!has_had_turn(now, contended))' ''

mutant stay-parked-with-work simulator short
change recovery/peer.cpp 'if (outstanding_) unpark();' ''

mutant stay-parked-despite-an-offer simulator
change recovery/peer_words.cpp 'far_unfinished_ = greeting.reason' 'return; @'

mutant send-new-words-to-old-peers simulator
change recovery/peer_words.cpp 'if (!far_parks_) return {};' ''

mutant never-withdraw-an-offer simulator
change recovery/peer_turns.cpp 'now - offered_at_ >= offer_patience_' 'false'

mutant withdraw-without-renumbering simulator
change protocol/handshake.cpp '++link_;' 'if (phase_ != Phase::kOffer) @'

mutant connect-to-a-withdrawn-offer simulator
change protocol/handshake.cpp 'link_ = link;' '@ if (phase_ < Phase::kOffer) return;'

mutant ignore-a-shut-out-process simulator
change recovery/turns.cpp 'if (hear_plea(now)) return now;' ''

mutant keep-numbers-for-a-lost-host simulator
change recovery/links.cpp 'now < reserved->second.since + kRetriesOver' 'true'

mutant never-come-to-rest simulator
change recovery/peer.cpp 'told_ == word() && far_holds_ == 0' 'false'

# Moves and pauses.

mutant replay-before-the-far-fence simulator short
change transport/channel_post.cpp 'far_unfenced_.contains(transfer.carried_by)' 'false'

mutant replay-before-its-own-fence simulator
change transport/channel_post.cpp 'transfer.ticket != 0 || ' \
  '(transfer.ticket != 0 && (TransferList::remove(transfer), transfer.ticket = 0)) || '

mutant complete-a-set-aside-transfer simulator
change transport/channel_receive.cpp 'write.ticket == 0' \
  '@ || (std::ranges::count(unfenced_, write.carried_by) != 0 && (write.ticket = 0) == 0)'

mutant cancel-a-set-aside-transfer simulator
change transport/channel_fault.cpp 'if (transfer.ticket != 0) return;' \
  'if (std::ranges::count(unfenced_, transfer.carried_by) != 0) transfer.ticket = 0; @'

mutant pass-a-cancelled-write simulator
change transport/channel_post.cpp 'far_unfenced_.contains(frame.carried_by)' 'false'

mutant overtake-a-fenced-get simulator
change protocol/log.cpp 'reading_.front()->number <= entry->after_read' 'false'
change protocol/log.cpp 'return cursor_ = entry;' 'entry->after_read = 0; @'

mutant set-aside-for-an-old-peer simulator
change recovery/peer_moves.cpp '!pairing_.far_moves()' 'false'

mutant reuse-a-number-before-the-far-fence simulator
change recovery/peer_fences.cpp ' && !far_unfenced(old.link)' ''

mutant post-another-devices-key simulator
change transport/regions.cpp 'return pin.hint().rkey;' 'return region.pin().hint().rkey;'

mutant trust-another-devices-hint simulator
change transport/channel_post.cpp 'key.epoch == link_->far_epoch()' \
  '@ || (key.epoch != 0 && &link_->pins() != &interface_.device_.pins())'

mutant wait-for-the-fence-to-move simulator
change recovery/peer_moves.cpp 'if (!down || (' 'if (true || ('

mutant believe-any-refusal simulator
change recovery/peer_calls.cpp '!is_peers_address(called_.far)' 'false'

mutant never-fail-back simulator
change recovery/peer_moves.cpp '!pairing_.improves(best, linked_.pair)' 'true'

mutant follow-a-flapping-port simulator
change recovery/rail.cpp 'probation_.over(now) ?' 'true ?'

mutant keep-standby-queues simulator
change recovery/rail.cpp 'kIdleLife = 1s' 'kIdleLife = 1000h'

mutant count-paused-time simulator
change recovery/peer.cpp 'stalled && !paused()' 'stalled'

mutant rest-with-the-device-open simulator
change recovery/supervisor.cpp 'commons_.paused && !device_.epoch()' 'commons_.paused'

# Many peers.

mutant step-every-peer peers
change recovery/connector.cpp 'site_.agenda.run(now,' \
  'for (const auto& [token, peer] : peers_) if (!peer->settled()) peer->wake_at(peer->step(now)); @'

mutant remake-idle-links full-host
change recovery/peer.cpp 'site_.crowded()' 'false'

mutant call-everyone-at-once full-host
change recovery/peer_calls.cpp '!slot_.take(' 'false && @'
