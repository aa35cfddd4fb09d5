/* The main job: replaces the pages behind cached buffers in many ways, and requires each key to
 * read what the program reads.
 *
 * Usage: job [LEVEL]    With LEVEL, any other level is a failure.
 *
 * The device is a pipe. vmsplice takes a reference to a page, as a card does, and unlike io_uring
 * it works under emulators, valgrind and containers' filters. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <memfeed/cache.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "require.h"

static memfeed_cache* cache;
static size_t page;

/* Pins the range's first word. The key is the pipe that holds it. */
static int pin(void* context, void* address, size_t length, unsigned access, void** key) {
  (void)context, (void)length, (void)access;
  const struct iovec word = {address, sizeof(uint64_t)};
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  REQUIRE(vmsplice(ends[1], &word, 1, 0) == sizeof(uint64_t));
  close(ends[1]);
  *key = (void*)(intptr_t)ends[0];
  return 0;
}

static void unpin(void* context, void* key) {
  (void)context;
  close((int)(intptr_t)key);
}

static uint64_t read_through(void* key) {
  uint64_t word = 0;
  int copy[2];
  REQUIRE(pipe(copy) == 0);
  REQUIRE(tee((int)(intptr_t)key, copy[1], sizeof word, 0) == sizeof word);
  REQUIRE(read(copy[0], &word, sizeof word) == sizeof word);
  close(copy[0]);
  close(copy[1]);
  return word;
}

static void transfer(char* buffer) {
  static uint64_t stamps;
  const uint64_t stamp = __atomic_add_fetch(&stamps, 1, __ATOMIC_RELAXED); /* only unique */
  memcpy(buffer, &stamp, sizeof stamp);
  memfeed_region* region = NULL;
  REQUIRE(memfeed_cache_acquire(cache, buffer, page, MEMFEED_ACCESS_LOCAL_WRITE, &region) == 0);
  REQUIRE(read_through(memfeed_region_key(region)) == stamp);
  memfeed_cache_release(cache, region);
}

static memfeed_cache_stats stats(void) {
  memfeed_cache_stats now = MEMFEED_CACHE_STATS_INIT;
  REQUIRE(memfeed_cache_get_stats(cache, &now) == 0);
  return now;
}

/* A cache that keeps nothing is never stale, so the second transfer has to hit. */
static void warm(char* buffer) {
  transfer(buffer);
  const memfeed_cache_stats before = stats();
  transfer(buffer);
  REQUIRE(stats().hits - before.hits == (before.level != MEMFEED_LEVEL_OFF));
}

static void map_over(char* buffer) { map(buffer, MAP_FIXED); }

static void unmap_and_map(char* buffer) {
  REQUIRE(munmap(buffer, page) == 0);
  map_over(buffer);
}

static void discard(char* buffer) { REQUIRE(madvise(buffer, page, MADV_DONTNEED) == 0); }

static void discard_by_syscall(char* buffer) {
  REQUIRE(syscall(SYS_madvise, buffer, page, MADV_DONTNEED) == 0);
}

static void move_onto(char* buffer) {
  REQUIRE(mremap(map(NULL, 0), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
}

/* The no-op keeps this from being a site in a static executable. */
static void discard_unhooked(char* buffer) {
#if defined(__x86_64__)
  long result = SYS_madvise;
  __asm__ volatile("nop; syscall"
                   : "+a"(result)
                   : "D"(buffer), "S"(page), "d"(MADV_DONTNEED)
                   : "rcx", "r11", "memory");
  REQUIRE(result == 0);
#elif defined(__aarch64__)
  __asm__ volatile("mov x0, %0; mov x1, %1; mov x2, %2; mov x8, %3; nop; svc 0"
                   :
                   : "r"(buffer), "r"(page), "i"(MADV_DONTNEED), "i"(SYS_madvise)
                   : "x0", "x1", "x2", "x8", "memory");
#else
  discard_by_syscall(buffer);
#endif
}

static void change(const char* name, void (*way)(char*)) {
  doing = name;
  char* buffer = map(NULL, 0);
  warm(buffer);
  way(buffer);
  warm(buffer);
}

/* These calls are made inside libc, where the symbol shim cannot see them. */
static void free_and_allocate(const char* name, size_t size) {
  doing = name;
  for (int round = 0; round < 4; ++round) {
    char* block = (char*)malloc(size);
    REQUIRE(block != NULL);
    warm(block + size / 2 - (uintptr_t)(block + size / 2) % page);
    free(block);
  }
}

static void* discard_often(void* id) {
  doing = "threads";
  char* buffer = map(NULL, 0);
  for (int round = 0; round < 100; ++round) {
    transfer(buffer);
    (round % 2 != 0 ? discard : map_over)(buffer);
  }
  /* Release: the main thread goes on to destroy the cache. */
  __atomic_store_n((long*)id, syscall(SYS_gettid), __ATOMIC_RELEASE);
  return NULL;
}

/* They are detached, since musl's then unmap their own stacks. */
static void run_threads(void) {
  enum { count = 3 };
  long ids[count] = {0};
  for (int index = 0; index < count; ++index) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, discard_often, &ids[index]) == 0);
    REQUIRE(pthread_detach(thread) == 0);
  }
  for (int index = 0; index < count; ++index) {
    while (__atomic_load_n(&ids[index], __ATOMIC_ACQUIRE) == 0 ||
           syscall(SYS_tgkill, getpid(), ids[index], 0) == 0)
      sched_yield();
  }
}

static void run_child(void) {
  doing = "fork";
  char* buffer = map(NULL, 0);
  const pid_t child = fork();
  if (child == 0) {
    memfeed_region* region = NULL;
    _exit(memfeed_cache_acquire(cache, buffer, page, 0, &region) != -ECHILD ||
          munmap(buffer, page));
  }
  REQUIRE(wait_for(child) == 0);
  warm(buffer);
}

int main(int argc, char** argv) {
  page = page_size();
  const memfeed_registrar registrar = {NULL, pin, unpin};
  REQUIRE(memfeed_cache_create(&registrar, NULL, &cache) == 0);
  const memfeed_cache_stats at_start = stats();
  printf("level %s (%s), pages of %zu KiB\n", memfeed_level_name(at_start.level), at_start.reason,
         page / 1024);
  fflush(stdout);
  REQUIRE(argc < 2 || strcmp(memfeed_level_name(at_start.level), argv[1]) == 0);

  change("munmap", unmap_and_map);
  change("MAP_FIXED", map_over);
  change("madvise", discard);
  change("syscall()", discard_by_syscall);
  change("mremap", move_onto);
  free_and_allocate("free of a mapped block", (size_t)40 << 20);
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  free_and_allocate("free of the heap's top", (size_t)4 << 20);
#endif
  REQUIRE(stats().level == at_start.level);
  run_threads();
  if (at_start.level != MEMFEED_LEVEL_HOOKS) change("an inline syscall", discard_unhooked);
  run_child();

  doing = "a bad call";
  REQUIRE(munmap(map(NULL, 0) + 1, page) == -1 && errno == EINVAL);
  REQUIRE(memfeed_cache_destroy(cache) == 0);
  return 0;
}
