/* Stands in for libibverbs behind the preload, with a device that does nothing. */
#include <infiniband/verbs.h>
#include <stdlib.h>

long null_device_registrations;

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* device_attr) {
  (void)context, (void)device_attr;
  return EOPNOTSUPP;
}

struct ibv_mr*(ibv_reg_mr_iova)(struct ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                int access) {
  (void)iova, (void)access;
  ++null_device_registrations;
  struct ibv_mr* mr = malloc(sizeof *mr);
  if (mr) *mr = (struct ibv_mr){.pd = pd, .addr = addr, .length = length};
  return mr;
}

int ibv_dereg_mr(struct ibv_mr* mr) {
  free(mr);
  return 0;
}
