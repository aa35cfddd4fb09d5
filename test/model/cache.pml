// One address on its way through publish, drain, miss, hit and retire. It checks that no acquire
// gets pages that were replaced before it began, that no held region is deregistered, and that no
// hold stays counted after its release.
//
//   hooked_call                     Hook, in interpose/hook.cpp
//   unhooked_call, reader           the kernel, and read_events in interpose/userfaultfd.cpp
//   cover                           lib/coverage.cpp
//   try_hit, empty_slot             include/memfeed/hit.h
//   user, acquire_locked            cache/acquire.cpp
//   miss                            Registration, in cache/miss.cpp
//   apply_events                    cache/events.cpp, and Ring::mark_applied
//   retire, count_holds, settle     cache/lifetime.cpp
//   reclaimer                       cache/reclaimer.cpp, and any other thread that evicts
//
// USERS threads acquire and release for ever, beside CHANGES memory calls and, if EVICTS, eviction.
// If BUFFERED, a store to a slot waits in its core's buffer, and later loads overtake it. All other
// memory is sequentially consistent. The ring is a list here; ring.pml has the real one.
// Each WITHOUT_ macro takes out a step that is needed.

#define REGIONS 2
#define NONE REGIONS

// The address.
byte pages;         // grows when they are replaced
byte known;         // the newest pages that the program can know of
bool owned = true;  // false while it would be a bug to acquire it
byte acquiring;     // how many acquires are in progress
bool armed;

// The feed.
mtype = { discard, may_unmap, ends, unwatched, unverified, verified, free, pending, cached, dead };
mtype ring[2 * CHANGES + 1];
byte head;
bool reading, applied = true;  // flags of the gate, which is one word with the head
chan userfaultfd = [1] of { mtype };
mtype filter = unwatched;
byte filter_position;
bool coverage_locked;

// The cache.
typedef Region {
  mtype state = free;
  bool hot;  // hit_end is above zero
  bool doomed, registered;
  byte holds, pinned
};
Region regions[REGIONS];
byte indexed = NONE;
bool locked;
byte slot[USERS] = NONE, counted[USERS] = NONE;
chan store_buffer[USERS] = [2] of { byte };

inline publish(event) { atomic { ring[head] = event; head++; applied = false } }

inline publish_if_watched(event) {
  if
  :: filter != unwatched -> publish(event)
  :: else
  fi
}

inline hooked_call(before, after) {
  watched = filter != unwatched;
  if
  :: watched ->
    disarmed = filter == verified;
    armed = armed && !disarmed;
#ifndef WITHOUT_FIRST_PUBLICATION
    publish_if_watched(before)
#endif
  :: else
  fi;

  // The syscall. Code with no hook may map an unmapped address again at once.
  if
  :: after == ends -> atomic { pages++; known = pages; armed = false; owned = true }
  :: else -> pages++
  fi;

#ifndef WITHOUT_REARMING
  armed = armed || disarmed && after != ends;
#endif
#if defined(WITHOUT_SECOND_FILTER_LOOK)
  if
  :: watched -> publish(after)
  :: else
  fi;
#elif !defined(WITHOUT_SECOND_PUBLICATION)
  publish_if_watched(after);
#endif
  atomic { known = pages; watched = false; disarmed = false }
}

// The call returns as soon as its event has been read.
inline unhooked_call(event) {
  if
  :: atomic { armed -> userfaultfd!event }; empty(userfaultfd)
  :: !armed
  fi;
  atomic { pages++; known = pages; armed = armed && event != ends; owned = true }
}

// Only a hooked discard may run beside an acquire; the manual states the limit for the others.
active proctype changer() {
  bool watched, disarmed;
  do
  :: pages == CHANGES -> break
  :: pages < CHANGES ->
    if
    :: hooked_call(discard, discard)
    :: atomic { acquiring == 0 -> owned = false };
      if
      :: hooked_call(may_unmap, ends)
      :: unhooked_call(discard)
      :: unhooked_call(ends)
      fi
    fi
  od
}

active proctype reader() {
  mtype event;
end:
  do
  :: nempty(userfaultfd) ->
#ifndef WITHOUT_READING_FLAG
    reading = true;
#endif
    userfaultfd?event;
    publish(event);
    atomic { reading = false; event = 0 }
  od
}

inline cover() {
  if
  :: filter_position != head || filter != verified ->
    atomic { !coverage_locked -> coverage_locked = true };
    atomic {
      do
      :: filter_position < head ->
        if
        :: ring[filter_position] == ends -> filter = unwatched
        :: ring[filter_position] == may_unmap && filter == verified -> filter = unverified
        :: else
        fi;
        ring[filter_position] = 0;
        filter_position++
      :: else -> break
      od
    };
    if
    :: filter != verified -> filter = unverified; armed = true; filter = verified
    :: else
    fi;
    coverage_locked = false
  :: else
  fi
}

inline unlock() { locked = false }

// A locked instruction empties the store buffer.
inline lock() { atomic { !locked && empty(store_buffer[me]) -> locked = true } }

inline barrier() { atomic { for (i : 0 .. USERS - 1) { empty(store_buffer[i]) } } }

inline store_to_slot(value) {
#if BUFFERED
  store_buffer[me]!value
#else
  slot[me] = value
#endif
}

inline settle(user) {
  atomic {
    if
    :: counted[user] != NONE && counted[user] != slot[user] ->
      regions[counted[user]].holds--;
      counted[user] = NONE
    :: else
    fi
  }
}

inline count(user, held) {
  regions[held].holds++;
  if
  :: counted[user] != NONE -> regions[counted[user]].holds--
  :: else
  fi;
  counted[user] = held
}

inline count_holds(region) {
#ifndef WITHOUT_FIRST_BARRIER
  barrier();
#endif
  for (i : 0 .. USERS - 1) {
    if
    :: slot[i] == region && counted[i] != region -> atomic { count(i, region); found_holds = true }
    :: else
    fi
  };
  if
  :: found_holds ->
#ifndef WITHOUT_SECOND_BARRIER
    barrier();
#endif
#ifndef WITHOUT_RECOUNT
    for (i : 0 .. USERS - 1) { settle(i) }
#endif
  :: else
  fi;
  atomic { i = 0; found_holds = false }
}

inline cool() {
  if
  :: indexed != NONE && regions[indexed].hot -> regions[indexed].hot = false; count_holds(indexed)
  :: else
  fi
}

inline retire() {
  cool();
  atomic {
    if
    :: indexed != NONE -> regions[indexed].state = dead; indexed = NONE
    :: else
    fi
  }
}

inline apply_events() {
  if
  :: atomic { !applied -> next = head };
#ifdef WITHOUT_MARKING_LAST
    applied = next == head;
#endif
    retire();
    atomic {
#ifndef WITHOUT_DOOMING
      for (i : 0 .. REGIONS - 1) { regions[i].doomed = regions[i].state == pending };
#endif
      applied = next == head;
      next = 0;
      i = 0
    }
  :: else
  fi
}

inline miss() {
  atomic { regions[region].state = pending; unlock() };
#ifndef WITHOUT_WATCHING_FIRST
  cover();
#endif
  atomic { regions[region].pinned = pages; regions[region].registered = true };
#ifdef WITHOUT_WATCHING_FIRST
  cover();
#endif
  lock();
  apply_events();
  if
  :: regions[region].doomed ->
    atomic { regions[region].state = dead; regions[region].doomed = false }
  :: else -> retire(); atomic { regions[region].state = cached; indexed = region }
  fi
}

inline empty_slot() {
  atomic { store_to_slot(NONE); region = NONE };
  if
  :: counted[me] != NONE -> lock(); settle(me); unlock()
  :: else
  fi
}

// The guess may be any region of the pool. Leaves `region` held, or NONE.
inline try_hit() {
  if
  :: region = 0
  :: region = 1
  fi;
#ifdef WITHOUT_SECOND_LOOK
  if
  :: regions[region].hot -> store_to_slot(region)
  :: else -> region = NONE
  fi
#else
  store_to_slot(region);
  if
  :: regions[region].hot
  :: else -> empty_slot()
  fi
#endif
}

inline acquire_locked() {
  !reading;
  lock();
  apply_events();
  if
  :: indexed != NONE -> region = indexed; regions[region].hot = true
  :: indexed == NONE && regions[0].state == free -> region = 0
  :: indexed == NONE && regions[0].state != free && regions[1].state == free -> region = 1
  :: else  // -ENOMEM
  fi;
  if
  :: region != NONE && regions[region].state == free -> miss()
  :: else
  fi;
  atomic {
    if
    :: region != NONE -> slot[me] = region; count(me, region)
    :: else
    fi;
    unlock()
  }
}

proctype user(byte me) {
  byte region = NONE, oldest_allowed, next, i;
  bool found_holds;
end:
  do
  :: atomic { !locked -> assert(counted[me] == NONE) }
  :: atomic { owned -> acquiring++; oldest_allowed = known };
    if
    :: !reading && applied -> try_hit()
    :: else
    fi;
    if
    :: region == NONE -> acquire_locked()
    :: else
    fi;
    atomic {
      assert(region == NONE || regions[region].registered);
      assert(region == NONE || regions[region].pinned >= oldest_allowed);
      acquiring--;
      oldest_allowed = 0
    };
    if
    :: region != NONE -> assert(regions[region].registered); empty_slot()
    :: else
    fi
  od
}

inline deregister(region) {
  atomic {
    !locked && regions[region].state == dead && regions[region].holds == 0 ->
    regions[region].state = free;
    regions[region].registered = false;
    regions[region].pinned = 0
  }
}

active proctype reclaimer() {
  byte next, i;
  bool found_holds;
end:
  do
  :: atomic { !applied && !locked -> locked = true }; apply_events(); unlock()
#if EVICTS
  :: atomic { indexed != NONE && !locked -> locked = true }; cool(); unlock()
  :: atomic { indexed != NONE && !locked -> locked = true }; retire(); unlock()
#endif
  :: deregister(0)
  :: deregister(1)
  od
}

proctype core(byte me) {
end:
  do
  :: store_buffer[me]?slot[me]
  od
}

init {
  byte me;
  atomic { for (me : 0 .. USERS - 1) { run user(me); run core(me) } }
}
