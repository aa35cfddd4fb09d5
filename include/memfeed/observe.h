/* For tracers: a function that is told of each memory call and of what the caches do, at once and
 * on the thread concerned. Programs that only want events use <memfeed/feed.h>. */
#ifndef MEMFEED_OBSERVE_H
#define MEMFEED_OBSERVE_H

#include <memfeed/feed.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  /* A hooked call is about to change the range, or has just mapped it. Sets call and cause. */
  MEMFEED_RECORD_CHANGE = 1,
  /* A call that bypassed every hook changed a cached region. Sets cause. Comes on any thread. */
  MEMFEED_RECORD_UNHOOKED = 2,
  /* The registrar pinned the range. Sets cache, access, nanoseconds, bytes and max_bytes. */
  MEMFEED_RECORD_REGISTER = 4,
  /* The registrar unpinned it. Sets the same and `fate`; `hits` too while acquires are observed. */
  MEMFEED_RECORD_DEREGISTER = 8,
  /* A hold on the range began. Sets cache, access, hold, and hits: 0 for a miss, and else the
   * region's count so far. While this kind is observed, hits take a lock. */
  MEMFEED_RECORD_ACQUIRE = 16,
  /* The range changed while `hold` still wanted part of it. Sets cause. Comes on any thread. */
  MEMFEED_RECORD_FREED_IN_FLIGHT = 32,
  /* A change of the range made one cached region stale. Sets cache and cause. On any thread. */
  MEMFEED_RECORD_INVALIDATE = 64
};

/* Why a region was deregistered. */
enum {
  MEMFEED_FATE_STALE = 1,
  MEMFEED_FATE_EVICTED = 2,
  MEMFEED_FATE_MERGED = 3,
  MEMFEED_FATE_DROPPED = 4, /* by drop, flush or destroy */
  MEMFEED_FATE_UNCACHED = 5
};

typedef struct memfeed_record {
  size_t size;
  unsigned kind;
  unsigned cause, access, fate;
  uintptr_t start, end;
  const char* call; /* the syscall's name; a static string */
  const void* cache;
  const void* hold; /* the memfeed_region */
  uint64_t hits;
  uint64_t nanoseconds;      /* spent in the registrar */
  uint64_t bytes, max_bytes; /* of the whole process, afterwards */
} memfeed_record;

/* It runs inside malloc, in signal handlers and under the library's locks, so it must be
 * async-signal-safe and must not call memfeed. Its own memory calls come back to it. */
typedef void (*memfeed_observer)(const memfeed_record* record);

/* Sends records of these kinds to `observer` for the rest of the process's life, and in its forked
 * children. It installs the hooks but starts no thread. Call it before any cache is used. Returns
 * the MEMFEED_SOURCE_ layers that work, or -EBUSY if there is an observer already. */
MEMFEED_API int memfeed_observe(memfeed_observer observer, unsigned kinds);

#ifdef __cplusplus
}
#endif
#endif
