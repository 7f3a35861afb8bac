/* Reconnect, parking and replay between two sides. It follows protocol::Handshake, protocol::Log and
 * recovery::Peer by hand, under their names. `check` runs it.
 *
 * Every operation is a zero-copy put, the hardest kind: a WRITE that the NIC places, and a frame
 * that the CPU executes. A QP stands for a QP number with its random PSN, so none is used twice.
 *
 * Bounds: PUTS from each side, and RESETS in all, of which any may be a parking instead.
 * Each WITHOUT_ switch removes one rule. */

#define LINKS (RESETS + 3) /* Numbers begin at 1, and one too many must fit. */
#define WINDOW 2
#define far (1 - s)

/* Handshake::Phase. An idle side has no Peer yet. */
#define IDLE 0
#define FENCE 1
#define CREATE 2
#define OFFER 3
#define CONNECT 4
#define CONFIRM 5
#define UP 6

/* What a side has ever offered under one link number, before and after it connected. */
typedef Offer {
  byte qp;
  byte count;
  bool connected;
  byte later_count
}

typedef Side {
  /* Handshake */
  byte phase;
  byte link = 1;
  byte qp;
  byte far_qp; /* Zero: no offer has been heard for this number. */
  byte far_count;
  bool far_connected;
  bool parked; /* It makes no QP until there is demand. */

  /* Log and Inbound */
  byte puts;
  byte posted;
  byte ever_posted;
  byte acked;
  byte received;
  bool ack_owed;

  /* The NIC */
  bool dead;         /* It has reset, and software may not know yet. */
  byte late;         /* The put whose WRITE old hardware can still place. */
  byte from_qp;      /* The QPs that this side's wire runs between. */
  byte to_qp;
  byte mate[LINKS];  /* For each of its QPs, the far one that it was connected to. */

  Offer offers[LINKS]
}

Side side[2];
chan wire[2] = [WINDOW] of { byte, byte }; /* A put's number, or 0 for a bare ack; and the ack. */
byte resets;
bool calm;

/* Scratch, within one step. */
hidden byte number, ack;

#define me side[s]
#define attached(s) (side[s].phase >= CONFIRM)
#define has_work(s) (side[s].acked < side[s].puts)
/* One side may miss the news that an idle link has been parked. */
#define at_rest(s) (side[s].phase == UP || (side[s].phase == CREATE && side[s].parked))
#define settled(s) (at_rest(s) && !has_work(s) && side[1 - s].received == side[s].puts)
#ifndef WITHOUT_WAKING_FOR_AN_OFFER
#define demand(s) (!side[s].parked || has_work(s) || side[s].far_qp != 0)
#else
#define demand(s) (!side[s].parked || has_work(s))
#endif

inline lose_wire(s) {
  do
  :: len(wire[s]) > 0 -> wire[s] ? _, _
  :: else -> break
  od;
  skip
}

/* Peer::greeting. Any greeting that could be made is taken to have been sent. */
inline greet(s) {
  if
  :: me.phase == OFFER || me.phase == CONNECT ->
     me.offers[me.link].qp = me.qp;
     me.offers[me.link].count = me.received
  :: attached(s) ->
     me.offers[me.link].connected = true;
     me.offers[me.link].later_count = me.received
  :: else
  fi
}

/* Peer::stop. The NIC may hold a WRITE that it has taken off the wire. */
inline stop(s) {
  if
  :: attached(s) && len(wire[far]) > 0 && side[far].to_qp == me.qp ->
     wire[far] ? <number, ack>;
     me.late = (number > me.late -> number : me.late)
  :: else
  fi;
  me.phase = FENCE;
  me.ack_owed = false
}

inline forget_far(s) {
  me.far_qp = 0;
  me.far_count = 0;
  me.far_connected = false
}

inline lose_link(s) {
#ifndef WITHOUT_RISING_NUMBERS
  me.link++;
#endif
  /* A reset costs one link number: there is no storm of reconnects. */
  assert(me.link <= resets + 1);
  forget_far(s);
  stop(s)
}

/* Peer::come_up. Its first frame tells the peer that this side is connected. */
inline come_up(s) {
  /* A link to a stale offer is never believed: the two QPs are connected to each other. */
  assert(side[far].mate[me.far_qp] == me.qp);
  me.phase = UP;
  me.ack_owed = true
}

inline confirm(s) {
  me.far_connected = me.far_connected || me.phase >= CONNECT;
  if
  :: me.phase == CONFIRM -> come_up(s)
  :: else
  fi
}

/* Handshake::hear, of the peer's offer for link `n`. */
inline hear(s, n, is_connected) {
  me.phase = (me.phase == IDLE -> CREATE : me.phase);
  if
#ifndef WITHOUT_IGNORING_OLD_OFFERS
  :: n < me.link
#endif
#ifdef WITHOUT_CATCHING_UP
  :: n > me.link
#endif
  :: else ->
     if
     :: n > me.link ->
        me.link = n;
        forget_far(s);
        if
#ifndef WITHOUT_A_NEW_QP
        :: attached(s) -> stop(s)
#else
        :: attached(s) -> me.phase = OFFER
#endif
        :: else
        fi
     :: else
     fi;
     if
     :: me.far_qp == 0 ->
        me.far_qp = side[far].offers[n].qp;
        me.far_count = (is_connected -> side[far].offers[n].later_count : side[far].offers[n].count)
     :: else
     fi;
     me.phase = (me.phase == OFFER -> CONNECT : me.phase);
     if
     :: is_connected -> confirm(s)
     :: else
     fi
  fi;
  greet(s)
}

/* Handshake::catch_up, for a greeting without an offer. An `eager` side makes a QP even so. */
inline hear_no_offer(s, n, eager) {
  if
  :: n > me.link && me.phase != IDLE ->
     me.link = n;
#ifndef WITHOUT_FORGETTING_A_WITHDRAWN_OFFER
     forget_far(s);
     me.phase = (me.phase == CONNECT -> OFFER : me.phase);
#endif
     if
     :: attached(s) -> stop(s)
     :: else
     fi;
     me.parked = me.phase < OFFER && !eager;
     greet(s)
  :: else
  fi
}

/* Gives up a link, busy or not, or an offer that has not been taken up. */
inline park(s) {
  me.parked = true;
#ifdef WITHOUT_RENUMBERING_AFTER_AN_OFFER
  me.link = me.link - (me.phase == OFFER);
#endif
  lose_link(s)
}

/* Log::plausible holds of whatever an honest peer says. */
inline acknowledge(s, count) {
#ifndef WITHOUT_DISTRUSTING_THE_NIC
  assert(count >= me.acked && count <= me.ever_posted);
#endif
  me.acked = (count > me.acked -> count : me.acked)
}

inline post(s, put) {
  me.ack_owed = false;
  if
  :: me.dead
  :: else -> wire[s] ! put, me.received
  fi
}

/* The wire's first packet reaches side `s`. */
inline arrive(s) {
  wire[far] ? number, ack;
  if
  :: side[far].to_qp != me.qp || me.dead || me.phase < OFFER -> lose_wire(far)
  :: side[far].to_qp == me.qp && !me.dead && (me.phase == OFFER || me.phase == CONNECT) ->
     /* A QP that is not connected drops it, and the sender's retries run out. */
     lose_wire(far);
     side[far].dead = side[far].dead || side[far].from_qp == side[far].qp
  :: else ->
     assert(me.far_qp == side[far].from_qp);
     acknowledge(s, ack);
     confirm(s);
     if
     :: number != 0 ->
        /* Exactly once and in order. A repeat would be dropped, but its WRITE would be a ghost. */
        assert(number == me.received + 1);
        me.received++;
        me.ack_owed = true;
        greet(s)
     :: else
     fi
  fi
}

#ifdef WITHOUT_CONFIRMING
#define may_send(s) attached(s)
#else
#define may_send(s) (side[s].phase == UP)
#endif

/* A side's software and NIC. Each step uses something up, so none can starve another. */
proctype host(bit s) {
end:
  do
  :: d_step { me.phase == IDLE && me.puts > 0 -> me.phase = CREATE }
  :: d_step { me.phase == FENCE ->
#ifndef WITHOUT_THE_FENCE
       me.late = 0;
#endif
       me.dead = false;
       me.phase = CREATE }
  :: d_step { me.phase == CREATE && demand(s) ->
       me.parked = false;
       me.qp++;
       me.dead = false;
       me.phase = (me.far_qp != 0 -> CONNECT : OFFER);
       greet(s) }
  :: d_step { me.phase == CONNECT ->
       assert(me.mate[me.qp] == 0); /* A QP is connected once. */
       me.mate[me.qp] = me.far_qp;
       lose_wire(s);
       me.from_qp = me.qp;
       me.to_qp = me.far_qp;
#ifndef WITHOUT_THE_PEERS_COUNT
       acknowledge(s, me.far_count);
#endif
#ifndef WITHOUT_REPLAY
       me.posted = me.acked;
#endif
       me.phase = CONFIRM;
       if
       :: me.far_connected -> come_up(s)
       :: else
       fi;
       greet(s) }

  :: d_step { may_send(s) && me.posted < me.puts && len(wire[s]) < WINDOW ->
       me.posted++;
       me.ever_posted = (me.posted > me.ever_posted -> me.posted : me.ever_posted);
       post(s, me.posted) }
  :: d_step { may_send(s) && me.ack_owed && len(wire[s]) < WINDOW -> post(s, 0) }
  :: d_step { len(wire[far]) > 0 -> arrive(s) }
#ifdef WITHOUT_DISTRUSTING_THE_NIC
  :: d_step { me.acked < me.posted && attached(s) && !me.dead && len(wire[s]) > 0 ->
       me.acked = me.posted }
#endif

  /* Once a put's frame has been executed, the program may reuse that memory. */
  :: d_step { me.late != 0 -> assert(me.late > me.received); me.late = 0 }

  /* It learns of its own reset, or its link fails because of the peer's, or of parking. */
  :: d_step { me.phase >= OFFER && me.dead -> lose_link(s) }
  :: d_step { me.phase == UP && (!calm || (has_work(s) && side[far].parked)) &&
              (side[far].dead || side[far].qp != me.far_qp || side[far].phase < OFFER) ->
       lose_link(s) }
  od
}

/* Peer::dial: a call that gets through, and its reply. It is a process of its own because it may
 * change nothing, for ever. */
proctype caller(bit c; bit callee) {
end:
  do
  :: d_step { side[c].phase == OFFER || side[c].phase == CONFIRM ->
       hear(callee, side[c].link, attached(c));
       if
       :: side[callee].phase >= OFFER -> hear(c, side[callee].link, attached(callee))
       :: else -> hear_no_offer(c, side[callee].link, false)
       fi }
  od
}

/* Until it stops, any greeting ever made may arrive, any number of times, or never. */
proctype faults() {
  byte n;
  bit f;
  do
  :: atomic {
       select (n : 1 .. RESETS + 1);
       if
       :: f = 0
       :: f = 1
       fi;
       if
       :: d_step { side[1 - f].offers[n].qp != 0 -> hear(f, n, false) }
       :: d_step { side[1 - f].offers[n].connected -> hear(f, n, true) }
       /* Any number that the peer has reached stands for those at which it had no QP. */
       :: d_step { side[f].link < n && n <= side[1 - f].link -> hear_no_offer(f, n, false) }
       :: d_step { side[f].link < n && n <= side[1 - f].link -> hear_no_offer(f, n, true) }
       :: d_step { n == 1 && resets < RESETS && side[f].phase >= OFFER && !side[f].dead ->
            resets++;
            park(f) }
       :: d_step { n == 1 && resets < RESETS && side[f].phase >= OFFER && !side[f].dead ->
            resets++;
            side[f].dead = true }
       /* What a reset NIC was sending may arrive, or not. */
       :: d_step { n == 1 && (side[f].dead || side[f].from_qp != side[f].qp || !attached(f)) ->
            lose_wire(f) }
       :: true
       fi;
       n = 0;
       f = 0 }
  :: calm = true; break
  od
}

init {
  atomic {
    side[0].puts = PUTS;
    if
    :: side[1].puts = PUTS
    :: side[1].puts = 0 /* It starts only when it is called. */
    fi;
    run host(0); run host(1); run caller(0, 1); run caller(1, 0); run faults()
  }
}

ltl delivered { (<> calm) -> <> [] (settled(0) && settled(1)) }
