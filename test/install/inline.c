/* However a program is compiled and linked, its inline hits have to see the library's own gate. */
#define _GNU_SOURCE
#include <assert.h>
#include <memfeed/cache.h>
#include <sys/mman.h>

enum { size = 65536, rounds = 100 };

static int pin(void* count, void* address, size_t length, unsigned access, void** key) {
  (void)length, (void)access;
  ++*(int*)count;
  *key = address;
  return 0;
}

static void unpin(void* count, void* key) { (void)count, (void)key; }

int main(void) {
  int pins = 0;
  const memfeed_registrar registrar = {&pins, pin, unpin};
  memfeed_cache* cache = NULL;
  memfeed_region *region = NULL, *lasting[rounds];
  void* buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(memfeed_cache_create(&registrar, NULL, &cache) == 0);
  for (int round = 1; round <= rounds; ++round) {
    int inline_hits = 0;
    for (int use = 0; use < 10; ++use) {
      const int hit = memfeed_hit(cache, buffer, size, MEMFEED_ACCESS_LOCAL_WRITE, &region);
      assert(hit ||
             !memfeed_cache_acquire(cache, buffer, size, MEMFEED_ACCESS_LOCAL_WRITE, &region));
      memfeed_cache_release(cache, region);
      inline_hits += hit;
    }
    assert(pins == round && inline_hits > 5);
    /* An MPI library's own buffers stay held like this. */
    assert(!memfeed_cache_acquire(cache, buffer, size, 0, &lasting[round - 1]));
    assert(madvise(buffer, size, MADV_DONTNEED) == 0);
  }
  for (int round = 0; round < rounds; ++round) memfeed_cache_release(cache, lasting[round]);
  return memfeed_cache_destroy(cache);
}
