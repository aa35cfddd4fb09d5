/* A user-level thread moves to another thread in the middle of a loop of inline hits. Its holds
 * must then be that thread's: two threads that share a slot get each other's keys. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <memfeed/cache.h>
#include <pthread.h>
#include <ucontext.h>

#include "require.h"

enum { rounds = 20 };

static memfeed_cache* cache;
static memfeed_region* holds[rounds];
static ucontext_t mover, first_thread, second_thread;
static char stack[1 << 20];

static int pin(void* context, void* address, size_t length, unsigned access, void** key) {
  (void)context, (void)length, (void)access;
  *key = address;
  return 0;
}

static void unpin(void* context, void* key) { (void)context, (void)key; }

static void move_halfway(int round) {
  if (round == rounds / 2) REQUIRE(swapcontext(&mover, &first_thread) == 0);
}

/* So that the compiler knows no more of it than of a scheduler's. */
static void (*volatile yield)(int) = move_halfway;

static void hit_often(void) {
  char* buffer = map(NULL, 0);
  for (int round = 0; round < rounds; ++round) {
    yield(round);
    REQUIRE(memfeed_cache_acquire(cache, buffer, 1, 0, &holds[round]) == 0);
    memfeed_cache_release(cache, holds[round]);
  }
  setcontext(&second_thread);
}

static void* take_over(void* unused) {
  REQUIRE(swapcontext(&second_thread, &mover) == 0);
  return unused;
}

int main(void) {
  const memfeed_registrar registrar = {NULL, pin, unpin};
  pthread_t thread;
  REQUIRE(memfeed_cache_create(&registrar, NULL, &cache) == 0);
  REQUIRE(getcontext(&mover) == 0);
  mover.uc_stack.ss_sp = stack;
  mover.uc_stack.ss_size = sizeof stack;
  makecontext(&mover, hit_often, 0);
  REQUIRE(swapcontext(&first_thread, &mover) == 0);
  REQUIRE(pthread_create(&thread, NULL, take_over, NULL) == 0 && pthread_join(thread, NULL) == 0);

  for (int after = rounds / 2; after < rounds; ++after)
    for (int before = 0; before < rounds / 2; ++before) REQUIRE(holds[after] != holds[before]);
  return memfeed_cache_destroy(cache);
}
