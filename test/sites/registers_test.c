/* A patched site keeps every register that `syscall` keeps, and the red zone: when the call is
 * unrelated, when it is watched, and when an observer wipes the vector registers. */
#define _GNU_SOURCE
#include <memfeed/observe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct Registers {
  uint64_t vectors[32], r8, r9, r10, rdi, rsi, rdx, red_zone[2];
};

long discard_with_registers(void* address, size_t length, struct Registers* registers);

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}

static void discard(void* page, const char* what) {
  struct Registers expected = {{0}, 8, 9, 10, (uintptr_t)page, 4096, MADV_DONTNEED, {8, 9}};
  for (unsigned index = 0; index < 32; ++index) expected.vectors[index] = ~(uint64_t)index;
  struct Registers registers = expected;
  require(discard_with_registers(page, 4096, &registers) == 0, "the result is kept");
  require(memcmp(&registers, &expected, sizeof expected) == 0, what);
}

static int records;

static void wipe(const memfeed_record* record) {
  records += record->kind == MEMFEED_RECORD_CHANGE;
  __asm__ volatile("pxor %%xmm0, %%xmm0; pxor %%xmm15, %%xmm15" : : : "xmm0", "xmm15");
}

int main(void) {
  void* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memfeed_feed* feed = NULL;
  memfeed_event event;
  setenv("MEMFEED_SOURCES", "sites", 1);
  require(memfeed_open(NULL, &feed) == 0, "a feed opens");
  discard(page, "an unrelated call keeps the registers");

  require(memfeed_watch(feed, page, 4096) == 0, "the page is watched");
  discard(page, "a watched call keeps the registers");
  require(memfeed_read(feed, &event, 1) == 1, "the site is patched");

  require(memfeed_observe(wipe, MEMFEED_RECORD_CHANGE) > 0, "the observer is set");
  discard(page, "an observed call keeps the registers");
  require(records > 0, "the observer ran");
  memfeed_close(feed);
  return 0;
}
