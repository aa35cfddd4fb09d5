/* A cache of io_uring fixed buffers, on Linux 5.13 or later. pkg-config: memfeed-uring.
 *
 * The kernel takes 16,384 buffers of up to 1 GiB, in writable memory with no disk file behind it.
 * It may unpin a buffer late: before Linux 6.13, only when the ring's earlier requests on fixed
 * buffers or files have ended; before 6.4, a second after that. At RLIMIT_MEMLOCK, a miss
 * flushes the cache and waits for that second. */
#ifndef MEMFEED_URING_H
#define MEMFEED_URING_H

#include <memfeed/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

struct io_uring;

/* Makes a cache that owns the ring's table of buffers; -EBUSY if the ring has a table already.
 * Destroy the cache after the ring's requests have ended and before the ring. `on_destroy` is given
 * `ring`. IORING_SETUP_SINGLE_ISSUER implies MEMFEED_CACHE_CALLER_THREADS, and then only the ring's
 * thread may use the cache. */
MEMFEED_API int memfeed_uring_cache_create(struct io_uring* ring,
                                           const memfeed_cache_options* options_or_null,
                                           memfeed_cache** out);

/* The buf_index for io_uring_prep_read_fixed and the like. Hold the region until they complete. */
MEMFEED_HOT_API int memfeed_uring_index(const memfeed_region* region);
#ifdef memfeed_region_key /* hits are inline */
#define memfeed_uring_index(...) ((int)(intptr_t)memfeed_region_key(__VA_ARGS__) - 1)
#endif

#ifdef __cplusplus
}
#endif
#endif
