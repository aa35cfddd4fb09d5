/* Two ranks exchange large messages and replace the pages of their buffers in between. For each
 * way to do that it prints how many messages arrived corrupt, and then how many registrations a
 * buffer costs while it is reused. It knows nothing of memfeed. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../adapters/registrations.h"

enum { bytes = 1 << 20, words = bytes / sizeof(long), rounds = 4, dontneed_locked = 24 };

static int rank;

static void need(int condition, const char* call) {
  if (condition) return;
  perror(call);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static long* map_at(long* hint) {
  void* buffer = mmap(hint, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  need(buffer != MAP_FAILED, "mmap");
  return buffer;
}

/* Each takes a buffer, or null at first, and gives one with new pages. */

static long* after_free(long* buffer) {
  free(buffer);
  buffer = malloc(bytes);
  need(buffer != NULL, "malloc");
  return buffer;
}

static long* after_munmap(long* buffer) {
  need(!buffer || munmap(buffer, bytes) == 0, "munmap");
  return map_at(buffer);
}

static long* after_syscall(long* buffer) {
  need(!buffer || syscall(SYS_munmap, buffer, bytes) == 0, "syscall");
  return map_at(buffer);
}

static long* after_discard(long* buffer) {
  if (!buffer) return map_at(NULL);
  need(madvise(buffer, bytes, dontneed_locked) == 0, "madvise");
  return buffer;
}

/* Sends one message from rank 0 to rank 1, which returns 1 if it is corrupt. */
static long transfer(long* buffer) {
  static long stamp;
  stamp += words;
  for (long i = 0; i < words; ++i) buffer[i] = rank == 0 ? stamp + i : 0;
  if (rank == 0) {
    MPI_Send(buffer, words, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    return 0;
  }
  MPI_Recv(buffer, words, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (long i = 0; i < words; ++i) {
    if (buffer[i] != stamp + i) return 1;
  }
  return 0;
}

static void print_sum(const char* name, long mine) {
  long sum = 0;
  MPI_Reduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%s=%ld ", name, sum);
}

/* The last buffer is left mapped, so that one way's stale keys do not count against the next. */
static void try_way(const char* name, long* (*renew)(long*)) {
  long* buffer = NULL;
  long corrupt = 0;
  for (int round = 0; round < rounds; ++round) {
    buffer = renew(buffer);
    corrupt += transfer(buffer);
  }
  print_sum(name, corrupt);
}

static void try_reuse(void) {
  long* buffer = after_free(NULL);
  long corrupt = transfer(buffer);
  const long before = registrations();
  for (int round = 0; round < rounds; ++round) corrupt += transfer(buffer);
  const long added = registrations() - before;
  print_sum("reuse", corrupt);
  print_sum("registrations", added);
  /* Shows that the messages did go through a device. */
  print_sum("in_all", registrations());
  free(buffer);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  try_way("free", after_free);
  try_way("munmap", after_munmap);
  try_way("syscall", after_syscall);
  try_way("dontneed_locked", after_discard);
  try_reuse();
  if (rank == 0) printf("\n");
  MPI_Finalize();
  return 0;
}
