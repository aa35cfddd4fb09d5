/* Copies a file through io_uring's fixed buffers. Each chunk has a buffer of its own from malloc,
 * as in a pipeline whose stages hand buffers on; the cache registers only when the pages are new.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <memfeed/uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { chunk_bytes = 256 * 1024 };

static void check(int result) {
  if (result < 0) errx(1, "%s", memfeed_last_error());
}

/* Submits the one prepared request, and returns its count of bytes. */
static unsigned complete(struct io_uring* ring, const char* what) {
  struct io_uring_cqe* completion = NULL;
  int result = io_uring_submit(ring);
  if (result >= 0) result = io_uring_wait_cqe(ring, &completion);
  if (result >= 0) result = completion->res;
  io_uring_cqe_seen(ring, completion);
  if (result < 0) {
    errno = -result;
    err(1, "%s", what);
  }
  return (unsigned)result;
}

static unsigned copy_chunk(struct io_uring* ring, memfeed_cache* cache, int source, int target,
                           uint64_t offset) {
  char* buffer = malloc(chunk_bytes);
  if (buffer == NULL) err(1, "malloc");
  memfeed_region* region;
  check(memfeed_cache_acquire(cache, buffer, chunk_bytes, MEMFEED_ACCESS_LOCAL_WRITE, &region));
  const int index = memfeed_uring_index(region);

  io_uring_prep_read_fixed(io_uring_get_sqe(ring), source, buffer, chunk_bytes, offset, index);
  const unsigned length = complete(ring, "read");
  for (unsigned written = 0; written < length; written += complete(ring, "write")) {
    io_uring_prep_write_fixed(io_uring_get_sqe(ring), target, buffer + written, length - written,
                              offset + written, index);
  }

  memfeed_cache_release(cache, region);
  free(buffer);
  return length;
}

int main(int argc, char** argv) {
  if (argc != 3) errx(2, "usage: uring-copy SOURCE NEW_FILE");
  const int source = open(argv[1], O_RDONLY);
  if (source < 0) err(1, "%s", argv[1]);

  struct io_uring ring;
  errno = -io_uring_queue_init(2, &ring, 0);
  if (errno != 0) err(1, "io_uring is not available");
  memfeed_cache* cache;
  check(memfeed_uring_cache_create(&ring, NULL, &cache));

  const int target = open(argv[2], O_WRONLY | O_CREAT | O_EXCL, 0666);
  if (target < 0) err(1, "%s", argv[2]);
  uint64_t copied = 0;
  for (unsigned length; (length = copy_chunk(&ring, cache, source, target, copied)) != 0;) {
    copied += length;
  }
  if (close(target) != 0) err(1, "%s", argv[2]);

  memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
  check(memfeed_cache_get_stats(cache, &stats));
  printf("%" PRIu64 " bytes, %" PRIu64 " hits, %" PRIu64 " registrations\n", copied, stats.hits,
         stats.registrations);
  check(memfeed_cache_destroy(cache));
  io_uring_queue_exit(&ring);
  return 0;
}
