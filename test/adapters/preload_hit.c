/* Times an ibv_reg_mr that hits, with its ibv_dereg_mr: the fastest of 200 batches. */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

extern long null_device_registrations;

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

int main(void) {
  enum { bytes = 65536, batches = 200, hits = 100000 };
  static struct ibv_pd pd;
  void* buffer = malloc(bytes);
  double least = 1e18;
  for (int batch = 0; batch < batches; ++batch) {
    const double start = nanoseconds();
    for (int hit = 0; hit < hits; ++hit) ibv_dereg_mr(ibv_reg_mr(&pd, buffer, bytes, 0));
    const double spent = nanoseconds() - start;
    if (spent < least) least = spent;
  }
  printf("%.1f ns a hit; registrations: %ld\n", least / hits, null_device_registrations);
  free(buffer);
  return null_device_registrations != 1;
}
