// The ring of lib/ring.hpp, with two slots, so that it laps and overruns at once. It checks that
// an event whose publish has returned reaches the reader, or else an overrun does; that the reader
// is given no torn event; and that it does not sleep past one.
//
//   produce    Ring::publish, advance and wake
//   reader     Ring::read and sleep_unless
//
// A slot is loaded in two halves. One producer may stop for good anywhere in a publish, and
// the other must still finish. Each WITHOUT_ macro takes out a step that is needed.

#define SLOTS 2
#define lap_of(at) ((at) / SLOTS + 1)

// Both halves name the event, so that a torn one shows.
typedef Slot { byte low, high, lap };
Slot slots[SLOTS];
byte head;
byte sleepers;  // twice the round, plus one while the reader sleeps
bool asleep;

// For the checks: sets of events, a bit each.
byte behind_head, returned, delivered;

bool stopped;

inline load(at) {
  low = slots[at % SLOTS].low;
  atomic { high = slots[at % SLOTS].high; lap = slots[at % SLOTS].lap }
}

inline advance() {
  atomic {
    if
    :: head == at -> head++; behind_head = behind_head | 1 << slots[at % SLOTS].high
    :: else
    fi
  }
}

inline wake() {
  round = sleepers;
  if
  :: atomic { round % 2 == 1 && sleepers == round -> sleepers++ }; asleep = false
  :: round % 2 == 0 || sleepers != round
  fi
}

inline publish(event) {
  do
  :: mine -> break
  :: atomic { !mine -> at = head };
    load(at);
    if
#ifndef WITHOUT_SECOND_LOOK_AT_HEAD
    :: head != at
#endif
    :: else ->
      if
      :: lap == lap_of(at) ->
#ifdef WITHOUT_HELPING
        head != at
#else
        advance()
#endif
      :: else ->
        atomic {
#ifdef WITHOUT_COMPARING
          mine = true;
#else
          mine = slots[at % SLOTS].low == low && slots[at % SLOTS].high == high &&
                 slots[at % SLOTS].lap == lap;
#endif
          if
          :: mine ->
            slots[at % SLOTS].low = event;
            slots[at % SLOTS].high = event;
            slots[at % SLOTS].lap = lap_of(at)
          :: else
          fi
        };
        if
        :: mine -> advance()
        :: else
        fi
      fi
    fi;
    atomic { at = 0; low = 0; high = 0; lap = 0 }
  od
}

inline produce(first, last) {
  byte event = first;
  byte at, low, high, lap, round;
  bool mine;
  do
  :: event > last -> break
  :: else ->
    publish(event);
    wake();
    atomic { returned = returned | 1 << event; event++; mine = false; round = 0 }
  od
}

active proctype stopping_producer() provided (!stopped) { produce(1, 1) }
active proctype producer() { produce(2, 4) }

active proctype reader() {
  byte from, upto, low, high, lap, round, due;
  do
  :: atomic { upto = head; due = returned };
    do
    :: from == upto -> break
    :: else ->
      load(from);
      if
#ifndef WITHOUT_OVERRUN_CHECK
      :: atomic { head - from >= SLOTS -> from = head; delivered = delivered | behind_head }; break
#endif
      :: else ->
        atomic { assert(low == high); delivered = delivered | 1 << low; from++ }
      fi
    od;
    atomic { assert((due & ~delivered) == 0); due = 0; upto = 0; low = 0; high = 0; lap = 0 };

    atomic { sleepers = sleepers | 1; round = sleepers };
    if
#ifndef WITHOUT_LOOK_BEFORE_SLEEP
    :: head != from
#endif
    :: else -> asleep = sleepers == round; !asleep
    fi;
    round = 0
  od
}

init {
  if
  :: stopped = true
  :: skip
  fi;

  // Nothing can move any more.
  timeout;
  assert(returned >> 2 == 7);
  assert(stopped || returned == delivered)
}
