// The calls of libibverbs that the preload takes over.
#include <cerrno>
#include <cstdint>

#include "adapters/verbs/domains.hpp"
#include "adapters/verbs/next.hpp"
#include "adapters/verbs/stand_ins.hpp"

namespace memfeed::verbs {
namespace {

static_assert(int{MEMFEED_ACCESS_LOCAL_WRITE} == IBV_ACCESS_LOCAL_WRITE &&
              int{MEMFEED_ACCESS_REMOTE_WRITE} == IBV_ACCESS_REMOTE_WRITE &&
              int{MEMFEED_ACCESS_REMOTE_READ} == IBV_ACCESS_REMOTE_READ &&
              int{MEMFEED_ACCESS_REMOTE_ATOMIC} == IBV_ACCESS_REMOTE_ATOMIC);
constexpr unsigned remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | remote_changes;

bool can_be_cached(const void* address, size_t length, uint64_t iova, unsigned access) {
  // The cache would grant the local write whose absence verbs refuses.
  const bool refused = (access & remote_changes) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0;
  return (access & ~(rights | IBV_ACCESS_RELAXED_ORDERING)) == 0 && !refused && length != 0 &&
         iova == reinterpret_cast<uintptr_t>(address);
}

// Idle regions use up memlock and keys, so they go before a call fails for want of those.
auto* making_room(auto create) {
  auto* created = create();
  return created == nullptr && errno == ENOMEM && flush_caches() ? create() : created;
}

[[gnu::noinline]] ibv_mr* pass_through(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                       unsigned access) {
  return making_room([&] { return register_uncached(pd, address, length, iova, access); });
}

// A key that no other live region has, or null.
[[gnu::noinline]] Key* take_key(const Domain& domain, memfeed_region* hold, void* address,
                                size_t length) {
  auto& first = *static_cast<Key*>(memfeed_region_key(hold));
  Key* key = domain.take(first, address, length, memfeed_region_access(hold));
  // The twins that are in the way go only with their region.
  if (key == nullptr) memfeed_cache_drop(domain.cache, address, length);
  return key;
}

ibv_mr* register_cached(const Domain& domain, void* address, size_t length, unsigned access) {
  memfeed_region* hold = nullptr;
  if (memfeed_cache_acquire(domain.cache, address, length, access & rights, &hold) != 0) {
    return nullptr;
  }
  Key* key = domain.needs_distinct_keys ? take_key(domain, hold, address, length)
                                        : static_cast<Key*>(memfeed_region_key(hold));
  StandIn* stand_in = key != nullptr ? take_stand_in() : nullptr;
  if (stand_in == nullptr) {
    if (key != nullptr) key->taken.store(false, std::memory_order_relaxed);
    memfeed_cache_release(domain.cache, hold);
    return nullptr;
  }
  stand_in->mr = *key->mr;
  stand_in->mr.addr = address;
  stand_in->mr.length = length;
  stand_in->cache.store(domain.cache, std::memory_order_relaxed);
  stand_in->hold = hold;
  stand_in->taken = domain.needs_distinct_keys ? key : nullptr;
  stand_in->own = nullptr;
  stand_in->access = access;
  return &stand_in->mr;
}

// Whatever the cache cannot serve gets the result, or the error, that it would have had.
ibv_mr* register_range(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access,
                       const void* caller) {
  const bool relaxed_ordering = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  const Domain* domain = can_be_cached(address, length, iova, access)
                             ? domain_for(pd, relaxed_ordering, caller)
                             : nullptr;
  ibv_mr* mr = domain != nullptr ? register_cached(*domain, address, length, access) : nullptr;
  return mr != nullptr ? mr : pass_through(pd, address, length, iova, access);
}

// Others may share the cached key, so the change is made to a registration of the caller's own.
int reregister(StandIn& stand_in, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  ibv_mr* own = stand_in.own;
  if (own == nullptr) {
    // The old range may be gone if there is a new one, and then the old rights may not suit.
    const bool moves =
        (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && address != nullptr && length != 0;
    const bool new_rights = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;
    void* start = moves ? address : stand_in.mr.addr;
    own = pass_through(stand_in.mr.pd, start, moves ? length : stand_in.mr.length,
                       reinterpret_cast<uintptr_t>(start),
                       stand_in.access & (moves && new_rights ? ~rights : ~0U));
    if (own == nullptr) return IBV_REREG_MR_ERR_CMD;
  }
  const int result = MEMFEED_NEXT(ibv_rereg_mr)(own, flags, pd, address, length, access);
  const int error = errno;
  if (result == 0 || result == IBV_REREG_MR_ERR_DO_FORK_OLD) {
    if (stand_in.own == nullptr) end_hold(stand_in);
    stand_in.own = own;
    stand_in.mr = *own;
  } else if (stand_in.own == nullptr) {
    MEMFEED_NEXT(ibv_dereg_mr)(own);
  }
  errno = error;
  return result;
}

int deregister(StandIn& stand_in) {
  if (stand_in.own == nullptr) [[likely]] {
    end_hold(stand_in);
  } else if (const int error = MEMFEED_NEXT(ibv_dereg_mr)(stand_in.own)) {
    return error;
  }
  give_back(stand_in);
  return 0;
}

}  // namespace
}  // namespace memfeed::verbs

using namespace memfeed::verbs;  // NOLINT(google-build-using-namespace): C names are global.

extern "C" {

MEMFEED_API ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return register_range(pd, addr, length, reinterpret_cast<uintptr_t>(addr),
                        static_cast<unsigned>(access), __builtin_return_address(0));
}

MEMFEED_API ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                    int access) {
  return register_range(pd, addr, length, iova, static_cast<unsigned>(access),
                        __builtin_return_address(0));
}

MEMFEED_API ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                     unsigned access) {
  return register_range(pd, addr, length, iova, access, __builtin_return_address(0));
}

MEMFEED_API int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length,
                             int access) {
  StandIn* stand_in = as_stand_in(mr);
  return stand_in != nullptr ? reregister(*stand_in, flags, pd, addr, length, access)
                             : MEMFEED_NEXT(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
}

MEMFEED_API int ibv_dereg_mr(ibv_mr* mr) {
  StandIn* stand_in = as_stand_in(mr);
  return stand_in != nullptr ? deregister(*stand_in) : MEMFEED_NEXT(ibv_dereg_mr)(mr);
}

// A region that is still held makes this fail with EBUSY, as it should.
MEMFEED_API int ibv_dealloc_pd(ibv_pd* pd) {
  forget_domain(pd);
  return MEMFEED_NEXT(ibv_dealloc_pd)(pd);
}

MEMFEED_API void ibv_unimport_pd(ibv_pd* pd) {
  forget_domain(pd);
  MEMFEED_NEXT(ibv_unimport_pd)(pd);
}

MEMFEED_API int ibv_close_device(ibv_context* context) {
  forget_device(context);
  return MEMFEED_NEXT(ibv_close_device)(context);
}

// Most devices pin their queues.

MEMFEED_API ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                                  ibv_comp_channel* channel, int comp_vector) {
  return making_room(
      [&] { return MEMFEED_NEXT(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector); });
}

MEMFEED_API ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return making_room([&] { return MEMFEED_NEXT(ibv_create_qp)(pd, qp_init_attr); });
}

MEMFEED_API ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return making_room([&] { return MEMFEED_NEXT(ibv_create_srq)(pd, srq_init_attr); });
}

}  // extern "C"
