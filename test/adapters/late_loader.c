/* Loads libibverbs as MVAPICH2 and NCCL do: privately, taking each function from its handle.
 * Prints how many registrations five uses of a buffer cost, by dlsym and by dlvsym. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#include "registrations.h"

#undef ibv_reg_mr
#define CALL(name) \
  ((__typeof__(&(name)))(version ? dlvsym(verbs, #name, version) : dlsym(verbs, #name)))

static long registrations_of_five_uses(const char* version) {
  void* verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  struct ibv_device** devices = CALL(ibv_get_device_list)(NULL);
  struct ibv_context* device = CALL(ibv_open_device)(devices[0]);
  struct ibv_pd* pd = CALL(ibv_alloc_pd)(device);
  void* buffer = malloc(10000);
  const long before = registrations();
  for (int use = 0; use < 5; ++use) {
    struct ibv_mr* mr = CALL(ibv_reg_mr)(pd, buffer, 10000, IBV_ACCESS_LOCAL_WRITE);
    if (!mr || mr->addr != buffer || CALL(ibv_dereg_mr)(mr) != 0) exit(1);
  }
  if (CALL(ibv_dealloc_pd)(pd) != 0 || CALL(ibv_close_device)(device) != 0) exit(1);
  CALL(ibv_free_device_list)(devices);
  free(buffer);
  dlclose(verbs);
  return registrations() - before;
}

int main(void) {
  const long by_name = registrations_of_five_uses(NULL);
  printf("%ld %ld\n", by_name, registrations_of_five_uses("IBVERBS_1.1"));
  return 0;
}
