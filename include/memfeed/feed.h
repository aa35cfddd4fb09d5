/* The feed: tells a process when the pages behind an address have changed.
 *
 * A feed may report a change twice or too widely. It never omits one that the process's level
 * covers. */
#ifndef MEMFEED_FEED_H
#define MEMFEED_FEED_H

#include <memfeed/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct memfeed_feed memfeed_feed;

enum {
  MEMFEED_CAUSE_UNMAP = 1,   /* munmap, shmdt, a shrinking brk or mremap */
  MEMFEED_CAUSE_MAP = 2,     /* a new mapping took these addresses */
  MEMFEED_CAUSE_MOVE = 3,    /* mremap took the pages elsewhere */
  MEMFEED_CAUSE_DISCARD = 4, /* the mapping stays, and its pages are new */
  MEMFEED_CAUSE_UNKNOWN = 5  /* events were lost: take all of it as changed, and watch it again */
};

/* "unmap", "map", "move", "discard" or "unknown". */
MEMFEED_API const char* memfeed_cause_name(unsigned cause);

enum { MEMFEED_EVENT_ENDS_WATCH = 1 /* the range is no longer watched */ };

typedef struct memfeed_event {
  uintptr_t start, end; /* whole pages; `end` is one past the last byte */
  unsigned cause;
  unsigned flags;
  uint64_t reserved;
} memfeed_event;

enum { MEMFEED_WATCH_EVERYTHING = 1 /* report every hooked call, watched or not */ };

typedef struct memfeed_options {
  size_t size;
  uint64_t flags;
  /* If set, events go to this function, on a thread of the library's, and not to memfeed_read.
   * It may watch and unwatch. It may not close its feed. */
  void (*callback)(void* context, const memfeed_event* events, size_t count);
  void* context;
} memfeed_options;
#define MEMFEED_OPTIONS_INIT \
  { sizeof(memfeed_options), 0, 0, 0 }

MEMFEED_API int memfeed_open(const memfeed_options* options_or_null, memfeed_feed** out);

/* Waits for a running callback. Null is ignored. */
MEMFEED_API void memfeed_close(memfeed_feed* feed);

/* Watches the pages that the range touches, until they are unwatched, unmapped or mapped over.
 * -ENOTSUP if their changes cannot be seen; -EFAULT if the range has a hole. */
MEMFEED_API int memfeed_watch(memfeed_feed* feed, const void* address, size_t length);

/* Stops watching the pages that the range touches. Earlier changes are still reported. */
MEMFEED_API int memfeed_unwatch(memfeed_feed* feed, const void* address, size_t length);

/* Takes up to `capacity` events and returns their count. It never waits for one. */
MEMFEED_API int memfeed_read(memfeed_feed* feed, memfeed_event* events, size_t capacity);

/* A descriptor that is readable while events wait, for poll and epoll. The feed owns it. */
MEMFEED_API int memfeed_fd(memfeed_feed* feed);

#ifdef __cplusplus
}
#endif
#endif
