/* The registration cache: reuses registrations for as long as their pages stay. */
#ifndef MEMFEED_CACHE_H
#define MEMFEED_CACHE_H

#include <memfeed/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct memfeed_cache memfeed_cache;

/* One hold on a registration, from acquire to release. Two holds on the same registration are
 * different pointers with the same key. */
typedef struct memfeed_region memfeed_region;

/* 0 is local read. Remote write and atomic imply local write. A key has exactly the remote rights
 * that were asked for. */
enum {
  MEMFEED_ACCESS_LOCAL_WRITE = 1,
  MEMFEED_ACCESS_REMOTE_WRITE = 2,
  MEMFEED_ACCESS_REMOTE_READ = 4,
  MEMFEED_ACCESS_REMOTE_ATOMIC = 8
};

/* Callers zero it, then set fields by name. The functions run concurrently, on any thread, with no
 * lock of the library's held. Of calls on their own cache, only a flush from register_range is
 * allowed. */
typedef struct memfeed_registrar {
  void* context;
  /* Pins whole pages; returns 0 or a negative errno. On -ENOMEM, -ENOSPC or -EAGAIN the cache
   * evicts and tries again. */
  int (*register_range)(void* context, void* address, size_t length, unsigned access, void** key);
  void (*deregister)(void* context, void* key);
} memfeed_registrar;

enum {
  /* The registrar runs only inside calls on this cache. Freed memory then stays pinned until the
   * next miss or memfeed_cache_progress. */
  MEMFEED_CACHE_CALLER_THREADS = 1
};

typedef struct memfeed_cache_options {
  size_t size;
  size_t max_bytes;      /* of all registrations together; 0 for the default */
  size_t max_regions;    /* 0 for the default */
  size_t device_regions; /* keys that the device has for all ranks on the node; 0 if unknown */
  uint64_t flags;
  /* If set, a successful destroy calls it last, with the registrar's context. */
  void (*on_destroy)(void* context);
} memfeed_cache_options;
#define MEMFEED_CACHE_OPTIONS_INIT \
  { sizeof(memfeed_cache_options), 0, 0, 0, 0, 0 }

MEMFEED_API int memfeed_cache_create(const memfeed_registrar* registrar,
                                     const memfeed_cache_options* options_or_null,
                                     memfeed_cache** out);

/* Deregisters everything, kept ranges too. -EBUSY while a region is held. Null is ignored. */
MEMFEED_API int memfeed_cache_destroy(memfeed_cache* cache);

/* Holds a registration of the pages that are behind the range now. -EINVAL for a bad argument,
 * -EFAULT for a hole, -ENOMEM if a limit is reached and all is held, -ECHILD for a cache inherited
 * through fork, or the registrar's error. */
MEMFEED_HOT_API int memfeed_cache_acquire(memfeed_cache* cache, const void* address, size_t length,
                                          unsigned access, memfeed_region** out);

/* Like acquire, but neither merges nor caches: the key covers these pages alone, and is
 * deregistered by its release. */
MEMFEED_API int memfeed_cache_acquire_once(memfeed_cache* cache, const void* address, size_t length,
                                           unsigned access, memfeed_region** out);

/* Ends a hold, from any thread. A null region is ignored. */
MEMFEED_HOT_API void memfeed_cache_release(memfeed_cache* cache, memfeed_region* region);

/* The registrar's key, and the pages and rights that it covers. */
MEMFEED_HOT_API void* memfeed_region_key(const memfeed_region* region);
MEMFEED_API void* memfeed_region_address(const memfeed_region* region);
MEMFEED_API size_t memfeed_region_length(const memfeed_region* region);
MEMFEED_API unsigned memfeed_region_access(const memfeed_region* region);

/* For MPI_Alloc_mem and pools: the caller vouches that these pages stay until it calls drop. They
 * are registered now, count against the limits and are never evicted, whatever their kind and at
 * every level. An acquire with other remote rights gets a key of its own, which is cached. */
MEMFEED_API int memfeed_cache_keep(memfeed_cache* cache, const void* address, size_t length,
                                   unsigned access);

/* Forgets all that overlaps the range, kept or cached. Holders keep their key until release. */
MEMFEED_API int memfeed_cache_drop(memfeed_cache* cache, const void* address, size_t length);

/* Forgets all that is not kept. What nobody holds is deregistered before it returns. */
MEMFEED_API int memfeed_cache_flush(memfeed_cache* cache);

/* Deregisters, on this thread, what has gone stale. Returns how many. */
MEMFEED_API int memfeed_cache_progress(memfeed_cache* cache);

typedef struct memfeed_cache_stats {
  size_t size;
  uint64_t hits;
  uint64_t misses;   /* acquires that registered */
  uint64_t uncached; /* misses whose registration served one use */
  uint64_t registrations, deregistrations;
  uint64_t evictions;       /* regions given up for room */
  uint64_t invalidations;   /* regions given up because their pages changed */
  uint64_t freed_in_flight; /* holds whose own pages were unmapped or discarded */
  uint64_t bytes, regions;  /* registered now, with calls to the registrar in progress */
  uint64_t peak_bytes;
  uint64_t max_bytes, max_regions;
  unsigned level;
  char reason[256];            /* why the level is what it is */
  char max_bytes_source[64];   /* what set max_bytes, such as "RLIMIT_MEMLOCK" */
  char max_regions_source[64]; /* what set max_regions */
} memfeed_cache_stats;
#define MEMFEED_CACHE_STATS_INIT \
  { sizeof(memfeed_cache_stats), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, "", "", "" }

/* With a null cache: the whole process, destroyed caches included. */
MEMFEED_API int memfeed_cache_get_stats(memfeed_cache* cache_or_null, memfeed_cache_stats* stats);

#ifdef __cplusplus
}
#endif

/* In optimised programs, hits run inline. Define MEMFEED_NO_INLINE to have calls instead. */
#if defined(__OPTIMIZE__) && !defined(MEMFEED_NO_INLINE) && defined(__GLIBC__) && \
    (defined(__x86_64__) || defined(__AARCH64EL__))
#include <memfeed/hit.h>
#endif
#endif
