/* Patches the sites of sites.S while threads run them, and checks what a patch has to keep.
 *
 * Usage: sites-test LIBMEMFEED_SO    It links the archive, and loads that as a second copy. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <memfeed/feed.h>
#include <memfeed/observe.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "require.h"

enum { site_count = 64, word_count = 94, flags_word = 8 };
typedef long (*Site)(void* address, size_t length, long advice);

Site site_at(int index);
/* Fills the registers from `before`, arguments first, and saves them in `after`. */
void call_with_registers(Site site, const uint64_t* before, uint64_t* after);

static int rounds;

static void* run_sites(void* buffer) {
  for (;; __atomic_add_fetch(&rounds, 1, __ATOMIC_RELAXED)) { /* only a count */
    for (int index = 0; index < site_count; ++index)
      REQUIRE(site_at(index)(buffer, page_size(), MADV_NORMAL) == 0);
  }
  return NULL;
}

static void await_rounds(void) {
  const int enough = __atomic_load_n(&rounds, __ATOMIC_RELAXED) + 4;
  while (__atomic_load_n(&rounds, __ATOMIC_RELAXED) < enough) sched_yield();
}

static void patch_among_threads(void) {
  pthread_t thread;
  for (int count = 0; count < 2; ++count)
    REQUIRE(pthread_create(&thread, NULL, run_sites, map(NULL, 0)) == 0);
  await_rounds();
  memfeed_feed* feed = NULL;
  REQUIRE(memfeed_open(NULL, &feed) == 0);
  await_rounds();

  char* buffer = map(NULL, 0);
  REQUIRE(memfeed_watch(feed, buffer, page_size()) == 0);
  memfeed_event events[16];
  for (int index = 0; index < site_count; ++index) {
    while (memfeed_read(feed, events, 16) > 0) continue;
    REQUIRE(site_at(index)(buffer, page_size(), MADV_DONTNEED) == 0);
    REQUIRE(memfeed_read(feed, events, 16) > 0 && events[0].start == (uintptr_t)buffer);
  }
}

static int observed;

static long do_nothing(void* address, size_t length, long advice) {
  (void)address, (void)length;
  return advice;
}

static void overwrite_registers(const memfeed_record* record) {
  uint64_t zeroes[word_count] = {0};
  call_with_registers(do_nothing, zeroes, zeroes);
  observed += record->cause == MEMFEED_CAUSE_DISCARD;
}

static void keep_registers(void) {
  REQUIRE(memfeed_observe(overwrite_registers, MEMFEED_RECORD_CHANGE) == MEMFEED_SOURCE_SITES);
  uint64_t before[word_count] = {(uintptr_t)map(NULL, 0), page_size(), MADV_DONTNEED};
  for (int index = 3; index < word_count; ++index) before[index] = 0x0101010101010101U * index;
  before[flags_word] = 0xb0000000;
  uint64_t after[word_count];
  memcpy(after, before, sizeof after);
  call_with_registers(site_at(0), before, after);
  REQUIRE(observed == 1);
  int changed = 0;
  for (int index = 1; index < word_count; ++index)
    if (after[index] != before[index]) changed += fprintf(stderr, "word %d changed\n", index);
  REQUIRE(changed == 0);
}

static void* frames[32];

static void take_stack(const memfeed_record* record) {
  if (record->cause == MEMFEED_CAUSE_DISCARD) backtrace(frames, 32);
}

static void unwind_through_a_site(void) {
  backtrace(frames, 1); /* loads the unwinder */
  REQUIRE(memfeed_observe(take_stack, MEMFEED_RECORD_CHANGE) == MEMFEED_SOURCE_SITES);
  REQUIRE(site_at(0)(map(NULL, 0), page_size(), MADV_DONTNEED) == 0);
  void** frame = frames;
  while (frame < frames + 29 && (uintptr_t)*frame - (uintptr_t)site_at(0) > 64) ++frame;
  REQUIRE(frame[2] == __builtin_return_address(0));
}

static const char* second_copy;

static void serve_two_copies(void) {
  void* library = dlopen(second_copy, RTLD_NOW | RTLD_DEEPBIND);
  REQUIRE(library != NULL);
#define SECOND(function) ((__typeof__(&(function)))dlsym(library, #function))
  char* buffer = map(NULL, 0);
  memfeed_feed *first = NULL, *second = NULL;
  REQUIRE(memfeed_open(NULL, &first) == 0 && SECOND(memfeed_open)(NULL, &second) == 0);
  REQUIRE(memfeed_watch(first, buffer, 1) == 0 && SECOND(memfeed_watch)(second, buffer, 1) == 0);
  memfeed_event event;
  while (memfeed_read(first, &event, 1) + SECOND(memfeed_read)(second, &event, 1) > 0) continue;
  REQUIRE(site_at(1)(buffer, page_size(), MADV_DONTNEED) == 0);
  REQUIRE(memfeed_read(first, &event, 1) == 1 && SECOND(memfeed_read)(second, &event, 1) == 1);
}

/* A process patches only once. */
static int status_of(const char* name, void (*test)(void)) {
  const pid_t child = fork();
  if (child == 0) {
    doing = name;
    test();
    _exit(0);
  }
  return wait_for(child);
}

#ifdef __aarch64__
static void miss_a_landing_pad(void) {
  const struct rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  ((Site)((uintptr_t)site_at(0) + 4))(NULL, 0, MADV_NORMAL);
}

static void keep_branch_protection(void) {
  if (WTERMSIG(status_of("", miss_a_landing_pad)) != SIGILL) {
    fputs("skipped: BTI is not enforced here\n", stderr);
    return;
  }
  memfeed_feed* feed = NULL;
  REQUIRE(memfeed_open(NULL, &feed) == 0);
  REQUIRE(WTERMSIG(status_of("", miss_a_landing_pad)) == SIGILL);
}
#endif

#define RUN(test) REQUIRE(status_of(#test, test) == 0)

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  second_copy = argv[1];
  setenv("MEMFEED_SOURCES", "sites", 1);
  for (int round = 0; round < 10; ++round) RUN(patch_among_threads);
  RUN(keep_registers);
  RUN(unwind_through_a_site);
  RUN(serve_two_copies);
#ifdef __aarch64__
  RUN(keep_branch_protection);
#endif
  return 0;
}
