/* A channel that moves between rails: the choice of a pair, failback, and the fence of a link that
 * is set aside. It follows protocol::Pairing and recovery::Peer by hand, under their names.
 *
 * reconnect.pml shows that links with one number are connected to each other and replay the right
 * frames, so here a link is just its number. Sets of links are bit masks. Each side has two rails,
 * on one switch or on two that do not meet.
 *
 * Bounds: side 0 sends up to two TRANSFERS, puts or gets, with a message behind them. In FAULTS a
 * rail goes down, and in RETURNS one comes back. In SILENCES a link fails for no known cause.
 * DELAYS are greetings that others overtake, or whose reply is lost.
 * Each WITHOUT_ switch removes one rule. */

#ifndef TRANSFERS
#define TRANSFERS 0
#endif
#ifndef FAULTS
#define FAULTS 0
#endif
#ifndef RETURNS
#define RETURNS 0
#endif
#ifndef SILENCES
#define SILENCES 0
#endif
#ifndef DELAYS
#define DELAYS 0
#endif

#define LINKS 15 /* As many as a mask holds. A storm of reconnects exceeds it, or is a cycle. */
#define far (1 - s)
#define me side[s]

/* Handshake::Phase. Creating and connecting take no time. */
#define FENCE 0
#define CREATE 1
#define OFFER 2
#define CONFIRM 3
#define UP 4

#define STEADY 0
#define FRESH 1
#define DOWN 2

#define MESSAGE 0
#define PUT 1
#define GET 2

/* A pair is numbered by side 0's rail and then side 1's, so the home pair is 0. */
#define rail_in(p, s) ((p) >> (1 - (s)) & 1)
#define pair_of(s, near, other) ((near) << (1 - (s)) | (other) << (s))
#define only(link) (1 << (link))

typedef Greeting {
  byte link; /* Zero: it names none. */
  bool offers;
  bool connected;
  bit rail;
  /* Standing */
  byte health[2];
  short unfenced;
  byte failed[4];
  byte pardon
}

typedef Side {
  /* The first link is up. */
  byte phase = UP;
  byte link = 1;
  bool has_far = true;
  bool far_connected = true;
  bit rail;
  bit far_rail;
  short lease = only(1); /* The link that its QP was connected for, until that is fenced. */
  short set_aside[2];    /* By rail. */

  /* Pairing */
  byte health[2];
  byte far_health[2];
  short far_unfenced;
  byte failed[4];
  byte pardon;
  byte wanted;

  short live = only(1) /* The truth: the links on which its NICs may still be at work. */
}

typedef Entry {
  byte kind;
  bool cancelled;
  bool posted; /* On the present link. */
  bool executed;
  bool retired;
  short carriers /* The links that it was posted on, and not seen through. */
}

Side side[2];
Entry entry[TRANSFERS + 1];
bool two_switches;
byte dark;  /* 1 + 2 * side + rail, of a rail that loses everything and gives no sign. */
bool stuck; /* A rail that stays down never gives its fence. */
byte faults_left = FAULTS, returns_left = RETURNS, silences_left = SILENCES;
bool calm;

Greeting delayed;
byte delayed_to; /* 1 + the side, while it is on its way. */
bool overtaken;  /* Its version is below one that has been heard. */
byte delays_left = DELAYS;

/* Scratch, within one step. */
hidden Greeting spoken;
hidden byte i, best, explained;
hidden int least, score, used;

#define passes(s, r) (side[s].health[r] != DOWN && dark != 1 + 2 * (s) + (r))
#define crosses(p) (rail_in(p, 0) != rail_in(p, 1))
#define works(p) \
  (passes(0, rail_in(p, 0)) && passes(1, rail_in(p, 1)) && !(two_switches && crosses(p)))
#define faulty(s) (side[s].health[0] == DOWN || side[s].health[1] == DOWN)
#define any_works (works(0) || works(1) || works(2) || works(3))
#define linked(s) pair_of(s, side[s].rail, side[s].far_rail)
#define attached(s) (side[s].phase >= CONFIRM)
#define joined (attached(0) && attached(1) && side[0].link == side[1].link)
#define flowing (joined && works(linked(0)))
#define unfenced(s) (side[s].set_aside[0] | side[s].set_aside[1])
#define may_fence(r) (!stuck || me.health[r] != DOWN)

/* Pairing, of the pair `p` as side `s` knows it. */
#define near_health(p) me.health[rail_in(p, s)]
#define far_health_in(p) me.far_health[rail_in(p, far)]
#define usable(p) (near_health(p) != DOWN && far_health_in(p) != DOWN)
#define failure(p) (me.failed[p] > me.pardon -> me.failed[p] : 0)
#define fresh_rails(p) ((near_health(p) == FRESH) + (far_health_in(p) == FRESH))
#define rank(p) ((p) == 0 -> 0 : 1 + (two_switches == crosses(p)))
#define improves(p) \
  (usable(p) && fresh_rails(p) == 0 && failure(p) == 0 && rank(p) < rank(linked(s)))
#define has_failure (failure(0) + failure(1) + failure(2) + failure(3) > 0)
#ifndef WITHOUT_A_COMMON_ORDER
#define place(p) (p)
#else
#define place(p) (2 * rail_in(p, s) + rail_in(p, far))
#endif

#define raise(known, value) known = (value > known -> value : known)

inline pardon_all(s) {
  for (i : 0 .. 3) { raise(me.pardon, me.failed[i]) }
  skip
}

/* A rail that has newly been in trouble explains the links that have failed. */
inline set_health(s, r, value) {
  me.health[r] = value;
  pardon_all(s)
}

inline forget_far(s) {
  me.has_far = false;
  me.far_connected = false;
  me.far_rail = 0
}

inline stop(s) {
  me.phase = FENCE;
  for (i : 0 .. TRANSFERS) { entry[i].posted = entry[i].posted && s == 1 }
  skip
}

inline lose_link(s) {
  me.link++;
  assert(me.link < LINKS);
  forget_far(s);
  stop(s)
}

/* The NIC's retries run out. */
inline fail_link(s) {
#ifndef WITHOUT_REMEMBERING_FAILURES
  me.failed[linked(s)] = (usable(linked(s)) -> me.link : me.failed[linked(s)]);
#endif
  lose_link(s)
}

inline choose_rail(s) {
  least = 1 << 30;
  for (i : 0 .. 3) {
    score = (near_health(i) == DOWN) << 11 | (far_health_in(i) == DOWN) << 10 | failure(i) << 6 |
            fresh_rails(i) << 4 | rank(i) << 2 | place(i);
    best = (score < least -> i : best);
    least = (score < least -> score : least)
  }
#ifdef WITHOUT_ROTATING_CALLS
  me.wanted = best;
#endif
  if
  :: rail_in(best, s) != me.rail ->
     if
     :: me.phase >= OFFER && me.health[me.rail] == DOWN && usable(best) -> lose_link(s)
#ifndef WITHOUT_FAILING_BACK
     :: me.phase == UP && me.health[me.rail] != DOWN && improves(best) -> lose_link(s)
#endif
#ifndef WITHOUT_DROPPING_WRONG_OFFERS
     :: me.phase >= OFFER && me.phase != UP && me.health[me.rail] != DOWN -> lose_link(s)
#endif
     :: else
     fi;
     if
#ifndef WITHOUT_SETTING_ASIDE
     :: me.phase == FENCE && me.health[me.rail] == DOWN ->
        me.set_aside[me.rail] = me.set_aside[me.rail] | me.lease;
        me.lease = 0;
        me.phase = CREATE
#endif
     :: else
     fi;
     me.rail = (me.phase == CREATE -> rail_in(best, s) : me.rail)
  :: else
  fi
}

#ifndef WITHOUT_RESERVING_QP_NUMBERS
#define reserved me.far_unfenced
#else
#define reserved 0
#endif

inline connect(s) {
  /* Its QP may take the number of any older link that is not reserved. No NIC may send there. */
  assert((side[far].live & ~reserved & only(me.link) - 1) == 0);
  me.lease = only(me.link);
  me.live = me.live | me.lease;
  me.phase = CONFIRM;
  for (i : 0 .. TRANSFERS) { entry[i].retired = entry[i].retired || (s == 0 && entry[i].executed) }
}

#define lower(number) number = number - (number > 0)

/* Only the order of old link numbers matters. So all go down once nothing refers to the first, and
 * states that differ only in their past become one. */
inline forget_the_past() {
  do
  :: used = only(side[0].link) | only(side[1].link) | only(delayed.link) | delayed.unfenced;
     for (i : 0 .. 1) { used = used | side[i].live | side[i].far_unfenced }
     for (i : 0 .. 3) {
       used = used | only(side[0].failed[i]) | only(side[1].failed[i]) | only(delayed.failed[i])
     }
     if
     :: used & only(1) -> break
     :: else
     fi;
     for (i : 0 .. 1) {
       side[i].link--;
       side[i].lease = side[i].lease >> 1;
       side[i].set_aside[0] = side[i].set_aside[0] >> 1;
       side[i].set_aside[1] = side[i].set_aside[1] >> 1;
       side[i].far_unfenced = side[i].far_unfenced >> 1;
       side[i].live = side[i].live >> 1;
       lower(side[i].pardon)
     }
     for (i : 0 .. 3) {
       lower(side[0].failed[i]);
       lower(side[1].failed[i]);
       lower(delayed.failed[i])
     }
     for (i : 0 .. TRANSFERS) { entry[i].carriers = entry[i].carriers >> 1 & ~1 }
     lower(delayed.link);
     lower(delayed.pardon);
     delayed.unfenced = delayed.unfenced >> 1
  od;
  skip
}

/* Peer::advance, which follows each event. */
inline advance(s) {
  choose_rail(s);
  me.phase = (me.phase == CREATE && me.health[me.rail] != DOWN -> OFFER : me.phase);
  if
  :: me.phase == OFFER && me.has_far -> connect(s)
  :: else
  fi;
  me.phase = (me.phase == CONFIRM && me.far_connected -> UP : me.phase);
  for (i : 0 .. 3) { me.failed[i] = failure(i) }
  skip
}

inline greet(s, greeting) {
  greeting.link = (me.phase == FENCE -> 0 : me.link);
  greeting.offers = me.phase >= OFFER;
  greeting.connected = attached(s);
  greeting.rail = me.rail;
  greeting.health[0] = me.health[0];
  greeting.health[1] = me.health[1];
  greeting.unfenced = unfenced(s);
  for (i : 0 .. 3) { greeting.failed[i] = me.failed[i] }
  greeting.pardon = me.pardon
}

inline hear(s, greeting, is_old) {
  if
#ifndef WITHOUT_VERSIONS
  :: is_old
#endif
  :: else ->
     explained = false;
     for (i : 0 .. 1) {
       explained = explained ||
                   (greeting.health[i] != me.far_health[i] && greeting.health[i] != STEADY);
       me.far_health[i] = greeting.health[i]
     }
     me.far_unfenced = greeting.unfenced;
     for (i : 0 .. 3) {
       raise(me.pardon, explained * me.failed[i]);
       raise(me.failed[i], greeting.failed[i])
     }
     raise(me.pardon, greeting.pardon)
  fi;
  if
  :: greeting.link > me.link ->
     me.link = greeting.link;
     forget_far(s);
     if
     :: attached(s) -> stop(s)
     :: else
     fi
  :: else
  fi;
  if
  :: greeting.offers && greeting.link == me.link ->
     me.has_far = true;
     me.far_rail = greeting.rail;
     me.far_connected = me.far_connected || greeting.connected
  :: else
  fi
}

/* The log. A transfer waits for both ends of each link that has carried it. */
#ifndef WITHOUT_THE_FAR_FENCE
#define in_doubt(n) (entry[n].carriers & (unfenced(0) | side[0].far_unfenced))
#else
#define in_doubt(n) (entry[n].carriers & unfenced(0))
#endif
#ifndef WITHOUT_HOLDING_CANCELLED_WRITES
#define held(n) (!entry[n].retired && in_doubt(n))
#else
#define held(n) (!entry[n].retired && in_doubt(n) && !entry[n].cancelled)
#endif
#ifndef WITHOUT_PASSING_READS
#define passed(m, n) (entry[m].kind == GET && entry[n].kind == MESSAGE && (held(0) || held(m)))
#else
#define passed(m, n) false
#endif
#ifndef WITHOUT_THE_NEAR_FENCE
#define let_go(n) ((entry[n].carriers & unfenced(0)) == 0)
#else
#define let_go(n) true
#endif
/* Of entries 0 and 1, as there are at most two transfers. */
#define all_before(n, holds) ((n < 1 || holds(0, n)) && (n < 2 || holds(1, n)))
#define lets_post(m, n) (entry[m].retired || passed(m, n) || \
                         (entry[m].posted && !(entry[m].kind == GET && entry[n].kind == PUT)))
#define lets_arrive(m, n) (!entry[m].posted || entry[m].executed || entry[m].kind == GET)

/* One operation, from posting to completion. */
proctype operation(byte n) {
end:
  do
  :: d_step { side[0].phase == UP && !entry[n].posted && !entry[n].retired && !held(n) &&
              all_before(n, lets_post) ->
       entry[n].posted = true;
       if
       :: entry[n].kind != MESSAGE && !entry[n].cancelled ->
          entry[n].carriers = entry[n].carriers | side[0].lease
       :: else
       fi }
  :: d_step { flowing && entry[n].posted && entry[n].kind != GET && !entry[n].executed &&
              all_before(n, lets_arrive) ->
       /* The target may now reuse the memory, so no older WRITE may still be placed. */
       assert((entry[n].carriers & side[1].live & ~side[1].lease) == 0);
       entry[n].executed = true }
  /* Its ack or its data comes back. */
  :: d_step { flowing && entry[n].posted && (entry[n].executed || entry[n].kind == GET) ->
       entry[n].posted = false;
       entry[n].retired = true;
       entry[n].carriers = entry[n].carriers & ~side[0].lease }
  :: d_step { entry[n].retired && entry[n].carriers != 0 && let_go(n) ->
       /* It completes. Hands off: no NIC still has its buffer, or the memory that a get reads. */
       assert((entry[n].carriers & side[0].live) == 0);
       assert(entry[n].kind != GET || (entry[n].carriers & side[1].live) == 0);
       entry[n].carriers = 0 }
  od
}

inline fence_set_aside(s, r) {
  me.live = me.live & ~me.set_aside[r];
  me.set_aside[r] = 0
}

/* A side's timers and NICs. Each step uses something up, so none can starve another. */
proctype host(bit s) {
end:
  do
  :: atomic {
       if
       :: d_step { me.phase == FENCE && may_fence(me.rail) ->
            me.live = me.live & ~me.lease;
            me.lease = 0;
            me.phase = CREATE }
       :: d_step { me.set_aside[0] != 0 && may_fence(0) -> fence_set_aside(s, 0) }
       :: d_step { me.set_aside[1] != 0 && may_fence(1) -> fence_set_aside(s, 1) }
       :: d_step { me.health[0] == FRESH -> me.health[0] = STEADY }
       :: d_step { me.health[1] == FRESH -> me.health[1] = STEADY }
       :: d_step { me.phase == UP && !works(linked(s)) -> fail_link(s) }
#ifndef WITHOUT_PARDONS
       /* This timer is long. While a rail is dark it would start the search again, for ever. */
       :: d_step { has_failure && dark == 0 && flowing && side[0].phase == side[1].phase ->
            pardon_all(s) }
#endif
       fi;
       d_step { advance(s); forget_the_past() } }
  od
}

/* Each call that is lost goes on to other rails, so one gets through if any pair works. */
#ifndef WITHOUT_ROTATING_CALLS
#define has_route any_works
#else
#define has_route works(me.wanted)
#endif
#ifndef WITHOUT_TELLING_OF_HEALTH
#define owes_health (me.phase == UP && linked(s) != 0 && \
  (me.health[0] != side[far].far_health[0] || me.health[1] != side[far].far_health[1]))
#else
#define owes_health false
#endif
#ifndef WITHOUT_TELLING_OF_FENCES
#define owes_fence ((side[far].far_unfenced & ~unfenced(s)) != 0)
#else
#define owes_fence false
#endif

/* Peer::dial: a call that gets through, and its reply. */
proctype caller(bit from) {
  bit s = from;
end:
  do
  :: d_step { has_route && (me.phase == OFFER || me.phase == CONFIRM ||
                            owes_health || owes_fence) ->
       overtaken = delayed_to != 0;
       do
       :: greet(s, spoken);
          s = far;
          hear(s, spoken, false);
          advance(s);
          if
          :: s == from -> break
          :: else
          fi
       od;
       forget_the_past() }
  od
}

inline discard(greeting) {
  greeting.link = 0;
  greeting.offers = false;
  greeting.connected = false;
  greeting.rail = 0;
  greeting.unfenced = 0;
  greeting.pardon = 0;
  for (i : 0 .. 3) { greeting.failed[i] = 0; greeting.health[i / 2] = 0 }
  delayed_to = 0;
  overtaken = false
}

proctype faults() {
  bit s, r;
  do
  :: atomic {
       if :: s = 0 :: s = 1 fi;
       if :: r = 0 :: r = 1 fi;
       if
       :: d_step { faults_left > 0 && me.health[r] != DOWN ->
            faults_left--;
            set_health(s, r, DOWN) }
       :: d_step { returns_left > 0 && me.health[r] == DOWN ->
            returns_left--;
            set_health(s, r, FRESH) }
       :: d_step { silences_left > 0 && dark == 0 -> silences_left--; dark = 1 + 2 * s + r }
       :: d_step { dark == 1 + 2 * s + r -> dark = 0 }
       /* A reset takes even a QP that has nowhere to go. */
       :: d_step { me.phase >= OFFER && me.health[me.rail] == DOWN -> lose_link(s) }
       /* Its retries run out before it hears that the peer has given the link up. */
       :: d_step { silences_left > 0 && me.phase == UP && side[far].link > me.link ->
            silences_left--;
            fail_link(s) }
       :: d_step { !attached(0) && entry[0].kind == PUT && entry[0].carriers != 0 &&
                   !entry[0].retired ->
            entry[0].cancelled = true }
       :: d_step { delays_left > 0 && delayed_to == 0 ->
            delays_left--;
            greet(s, delayed);
            delayed_to = 1 + far }
       :: d_step { delayed_to == 1 + s -> hear(s, delayed, overtaken); discard(delayed) }
       fi;
       d_step { advance(s); forget_the_past(); s = 0; r = 0 } }
  /* What is down or dark now stays so. */
  :: atomic {
       any_works;
       d_step {
         discard(delayed);
         delays_left = 0; faults_left = 0; returns_left = 0; silences_left = 0 }
       if :: stuck = faulty(0) || faulty(1) :: stuck = false fi;
       calm = true;
       break }
  od
}

init {
  byte n;
  atomic {
    if :: two_switches = true :: two_switches = false fi;
    for (n : 0 .. TRANSFERS) {
      if
      :: n < TRANSFERS -> entry[n].kind = PUT
      :: n < TRANSFERS -> entry[n].kind = GET
      :: else -> entry[n].retired = TRANSFERS == 0
      fi;
      run operation(n)
    }
    run host(0); run host(1); run caller(0); run caller(1); run faults()
  }
}

#define moved (flowing && side[0].phase == UP && side[1].phase == UP)
#define failed_back (linked(0) == 0 || !works(0) || dark != 0)
#define is_completed(m, n) (entry[m].retired && entry[m].carriers == 0)
#define is_no_put(m, n) (entry[m].kind != PUT)
/* Without the fence, the message still arrives unless it is behind a WRITE. */
#define done (entry[TRANSFERS].retired && (stuck || all_before(TRANSFERS, is_completed)) || \
              stuck && !all_before(TRANSFERS, is_no_put))
#define settled (moved && failed_back && done)

/* The opposite of (<> calm) -> <> [] settled, which is too long for spin's translator. */
never {
waiting:
  do
  :: true
  :: calm && !settled -> break
  od;
accept:
  do
  :: !settled
  :: settled -> goto waiting
  od
}
