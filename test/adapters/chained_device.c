/* A preload behind memfeed's that adds what real cards do and Soft-RoCE does not: a completion
 * queue pins memory, and ibv_rereg_mr takes a new range. Like many tracers, it finds the real
 * functions through libibverbs' handle. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_reg_mr
#define REAL(name) ((__typeof__(&(name)))dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), #name))

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                unsigned access) {
  return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

/* It succeeds only if 4 KiB an entry can be pinned. */
struct ibv_cq* ibv_create_cq(struct ibv_context* context, int cqe, void* cq_context,
                             struct ibv_comp_channel* channel, int comp_vector) {
  const size_t length = (size_t)cqe * 4096;
  void* ring = malloc(length);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_mr* pinned = REAL(ibv_reg_mr_iova2)(pd, ring, length, (uintptr_t)ring, 0);
  const int error = errno;
  if (pinned) ibv_dereg_mr(pinned);
  ibv_dealloc_pd(pd);
  free(ring);
  errno = error;
  return pinned ? REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector) : NULL;
}

int ibv_rereg_mr(struct ibv_mr* mr, int flags, struct ibv_pd* pd, void* addr, size_t length,
                 int access) {
  if (flags != (IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS) || !length) {
    return REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
  }
  struct ibv_mr* other = REAL(ibv_reg_mr_iova2)(mr->pd, addr, length, (uintptr_t)addr, access);
  if (!other) return IBV_REREG_MR_ERR_CMD;
  const struct ibv_mr old = *mr;
  *mr = *other;
  *other = old;
  return ibv_dereg_mr(other);
}
