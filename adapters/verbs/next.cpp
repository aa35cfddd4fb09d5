#include "adapters/verbs/next.hpp"

#include <dlfcn.h>

namespace memfeed::verbs {
namespace {

void* loaded_libibverbs() { return dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD); }

}  // namespace

void* find_original(const char* name) {
  void* library = loaded_libibverbs();
  return library != nullptr ? dlsym(library, name) : nullptr;
}

void* find_next(const char* name) {
  void* following = dlsym(RTLD_NEXT, name);
  void* library = loaded_libibverbs();
  if (library == nullptr) return following;
  // Before glibc 2.36, RTLD_NEXT finds a symbol's oldest version, which takes other structs.
  const bool usable = following != nullptr && following != dlvsym(library, name, "IBVERBS_1.0");
  void* original = dlsym(library, name);  // Last, so that it clears dlerror.
  return usable ? following : original;
}

ibv_mr* register_uncached(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                          unsigned access) {
  // One form does the work, and the others call it through the PLT, which leads back here. It
  // became ibv_reg_mr_iova2 in rdma-core 32, the release that added _ibv_query_gid_ex.
  static constinit std::atomic<bool> is_recent;  // Relaxed: every thread finds the same.
  if (!is_recent.load(std::memory_order_relaxed)) {
    if (find_original("_ibv_query_gid_ex") == nullptr) {
      const auto required = static_cast<int>(access & ~unsigned{IBV_ACCESS_OPTIONAL_RANGE});
      return MEMFEED_NEXT(ibv_reg_mr_iova)(pd, address, length, iova, required);
    }
    is_recent.store(true, std::memory_order_relaxed);
  }
  return MEMFEED_NEXT(ibv_reg_mr_iova2)(pd, address, length, iova, access);
}

}  // namespace memfeed::verbs
