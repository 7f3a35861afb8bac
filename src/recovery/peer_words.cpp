// What a Peer says in a greeting, and what it does on hearing one.
#include "protocol/marks.hpp"
#include "recovery/peer.hpp"

namespace rebound::recovery {

using protocol::Greeting;
using transport::Fault;

Greeting::Reason Peer::reason() const {
  if (ending_ && ending_->fault == Fault::kTimedOut) return Greeting::Reason::kTimedOut;
  if (in_outage_) return Greeting::Reason::kFault;
  if (making_room_) return Greeting::Reason::kMakingRoom;
  return unfinished_ && far_parks_ ? Greeting::Reason::kUnfinished : Greeting::Reason::kPlanned;
}

Peer::Word Peer::word() const {
  Word mine = word_of_link();
  if (!leaving_ && !ending_) mine.version = pairing_.own().version;
  return mine;
}

Peer::Word Peer::word_of_link() const {
  if (leaving_) return {Type::kGoodbye};
  if (ending_) return {Type::kFailed};
  const uint64_t link = handshake_.link();
  if (const auto offer = handshake_.offer()) return {Type::kOffer, link, offer->connected != 0};
  if (!far_parks_) return {};
  if (lease_) return parking_ ? Word{Type::kParking, link} : Word{};
  if (parked_) return {Type::kParked, link};
  if (!rail_->running()) {
    const bool untold = in_outage_ && told_.link != link && !site_.crowded();
    return untold ? Word{Type::kQueued, link} : Word{};
  }
  if (!waiting() && withdrawals_ == 0) return {};
  return {waiting() && turns().shut_out() ? Type::kShutOut : Type::kQueued, link};
}

Greeting Peer::greeting() {
  update_standing();
  const Word mine = word();
  Greeting greeting{.type = mine.type,
                    .reason = reason(),
                    .to_token = token(),
                    .from = site_.control.address(),
                    .from_generation = channel_->generation(),
                    .to_generation = far_generation_,
                    .offer = {.link = mine.link},
                    .standing = pairing_.own()};
  if (mine.type == Type::kOffer) greeting.offer = handshake_.offer().value_or(greeting.offer);
  const std::lock_guard lock(site_.interface.lock());
  greeting.counts = channel_->counts();
  return greeting;
}

Peer::Place Peer::place(const Greeting& greeting) const {
  if (greeting.to_generation != 0 && greeting.to_generation != generation()) return Place::kOlder;
  if (far_generation_ == 0 || greeting.from_generation == far_generation_) return Place::kSame;
  return greeting.from_generation < far_generation_ ? Place::kOlder : Place::kNewer;
}

Greeting Peer::answer(const Greeting& greeting, Time now) {
  if (!ended_) {
    count_time(now);
    read_channel(now);
    hear(greeting, now);
    answering_ = true;
    step(now);
    answering_ = false;
    if (const Word mine = word(); !leaving_) {
      if (std::exchange(said_, mine) != mine) dial_at_ = now + reply_patience();
      // A caller that knows the link's number calls again if it misses this reply.
      if (greeting.names_link() && greeting.offer.link >= mine.link) note_told(mine);
    }
  }
  wake();
  return this->greeting();
}

// A word that names no link takes nothing back. Forgetting the last one would make it news again.
void Peer::note_told(const Word& word) {
  if (word.link != 0) told_ = word;
}

void Peer::hear(const Greeting& greeting, Time now) {
  refusals_ = 0;
  warned_ = true;
  excused_until_ = {};
  excuses_ = 0;
  far_parks_ = (greeting.preamble.features & Greeting::kParks) != 0;
  // If the two share a device, the peer may have just freed a QP.
  if (waiting()) turns().retry();
  // A side that has no channel with this one says so without a generation.
  const bool same = greeting.from_generation == 0 || place(greeting) == Place::kSame;
  if (greeting.type == Greeting::Type::kFailed && greeting.reason == Greeting::Reason::kTimedOut) {
    return give_up(Fault::kTimedOut, "the peer at " + name() + " has not recovered in time");
  }
  if (greeting.type == Greeting::Type::kFailed || !same) {
    return give_up(Fault::kBroken, "the peer at " + name() + " has given the channel up");
  }
  if (greeting.from_generation != 0) far_generation_ = greeting.from_generation;
  if (ending_) return;
  if ((greeting.preamble.features & Greeting::kMoves) != 0) hear_standing(greeting.standing);

  if (greeting.type == Greeting::Type::kGoodbye) {
    mark<"a peer says goodbye">();
    give_up(Fault::kPeerLeft, "the peer at " + name() + " has closed");
    stop("", now);
    const std::lock_guard lock(site_.interface.lock());
    channel_->take_final_counts(greeting.counts);
  } else if (greeting.names_link() && !leaving_) {
    hear_of_link(greeting, now);
  } else {
    obstacle_ = "the peer at " + name() + " is waiting for its device";
  }
  forget_old_qps();
}

void Peer::hear_of_link(const Greeting& greeting, Time now) {
  const bool offers = greeting.type == Type::kOffer;
  const bool fault = greeting.reason == Greeting::Reason::kFault;
  const bool current = greeting.offer.link >= handshake_.link();
  if (offers) {
    const protocol::LinkEnd& end = greeting.offer.end;
    note_epoch(far_epochs_[pairing_.far_rail_of(end.port)], end.epoch, now);
    handshake_.hear(greeting.offer, greeting.counts);
  } else {
    handshake_.catch_up(greeting.offer.link);
  }
  site_.parks = site_.parks || (!offers && !fault);
  if (attached_ && handshake_.phase() == Phase::kFence) {
    mark<"a peer's word breaks a link">();
    // An old release names no failed pairs, and its NIC may always be the first to give up.
    if (fault && !pairing_.far_moves() && linked_.pair.near != 0) pairing_.fail(linked_.pair);
    const bool parks = up_ && !offers && !(fault && greeting.type >= Type::kQueued);
    // A peer on this very device can tell of its reset before the kernel does.
    const char* reset = fault ? rail_->probe() : nullptr;
    const char* cause = pairing_.far_pause(linked_.pair) ? "rebound pause, on the peer's host"
                                                         : "the peer lost the link";
    stop(reset ? reset : fault ? cause : "", now);
    if (parks) park();
    parking_ = !offers;
    if (parking_) retry_at_ = now;
  }
  if (greeting.type >= Type::kQueued) {
    obstacle_ = "the peer at " + name() + " is waiting for " + (fault ? "its device" : "a QP");
  }
  if (fault) {
    report_outage();
  } else if (greeting.offer.link > far_holds_ && std::exchange(unreported_, std::nullopt)) {
    in_outage_ = false;
  }
  // Every other word comes after the peer's fence, unless its standing says otherwise.
  if (greeting.type != Type::kParking && greeting.offer.link > far_holds_) far_holds_ = 0;
  if (greeting.type == Type::kShutOut) turns().plead(greeting.from.hosts[0]);
  if (!current) return;
  keep_qp_until_ = {};
  if (greeting.reason == Greeting::Reason::kMakingRoom) turns().stand_back(now);
  if (!offers) return;
  far_unfinished_ = greeting.reason == Greeting::Reason::kUnfinished;
  unpark();
}

}  // namespace rebound::recovery
