/* What the programs here share. They are plain C, so that they build wherever memfeed does. */
#pragma once

#include <memfeed/base.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

static __thread const char* doing = "starting";

static inline void fail(const char* condition, const char* file, int line) {
  fprintf(stderr, "%s:%d: %s: failed: %s (%s)\n", file, line, doing, condition,
          memfeed_last_error());
  _exit(1);
}

static inline size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* One page. */
static inline char* map(char* at, int flags) {
  void* memory =
      mmap(at, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return (char*)memory;
}

static inline int wait_for(pid_t child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}
