/* The feed alone. A table remembers something about each of several buffers, by address. Code that
 * knows nothing of the table unmaps, discards and replaces them; the feed keeps the table right. */
#define _GNU_SOURCE
#include <err.h>
#include <memfeed/feed.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { buffer_bytes = 256 * 1024, table_size = 4 };

struct entry {
  const char* name;
  char* address; /* null once forgotten */
};

static int check(int result) {
  if (result < 0) errx(1, "%s", memfeed_last_error());
  return result;
}

static char* map_buffer(void* where, int flags) {
  void* buffer =
      mmap(where, buffer_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (buffer == MAP_FAILED) err(1, "mmap");
  return buffer;
}

/* Forgets every entry that a waiting event overlaps. A repeated event finds nothing left to do. */
static void apply_events(memfeed_feed* feed, struct entry* table) {
  memfeed_event event;
  while (check(memfeed_read(feed, &event, 1)) == 1) {
    for (struct entry* entry = table; entry < table + table_size; ++entry) {
      const uintptr_t start = (uintptr_t)entry->address;
      if (start == 0 || event.end <= start || start + buffer_bytes <= event.start) continue;
      printf("forgot %s: %s\n", entry->name, memfeed_cause_name(event.cause));
      check(memfeed_unwatch(feed, entry->address, buffer_bytes));
      entry->address = NULL;
    }
  }
}

int main(void) {
  memfeed_feed* feed;
  check(memfeed_open(NULL, &feed));
  struct pollfd events = {.fd = check(memfeed_fd(feed)), .events = POLLIN};

  struct entry table[table_size] = {{"alpha", 0}, {"beta", 0}, {"gamma", 0}, {"delta", 0}};
  for (struct entry* entry = table; entry < table + table_size; ++entry) {
    entry->address = map_buffer(NULL, 0);
    /* Watch first and learn second, so that no change falls between the two. */
    check(memfeed_watch(feed, entry->address, buffer_bytes));
    memcpy(entry->address, entry->name, strlen(entry->name) + 1);
  }

  /* Elsewhere in the program: */
  munmap(table[0].address, buffer_bytes);
  madvise(table[1].address, buffer_bytes, MADV_DONTNEED);
  map_buffer(table[2].address, MAP_FIXED);

  /* An event loop forgets promptly. This one ends at the first quiet moment. */
  for (int wait_ms = 5000; poll(&events, 1, wait_ms) > 0; wait_ms = 50) apply_events(feed, table);

  /* Before an entry is trusted, read once more: the descriptor may lag behind the feed. */
  apply_events(feed, table);
  for (struct entry* entry = table; entry < table + table_size; ++entry) {
    if (entry->address != NULL)
      printf("kept %s, which holds \"%s\"\n", entry->name, entry->address);
  }
  memfeed_close(feed);
  return 0;
}
