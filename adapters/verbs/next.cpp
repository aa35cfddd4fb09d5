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
  return MEMFEED_NEXT(ibv_reg_mr_iova2)(pd, address, length, iova, access);
}

}  // namespace memfeed::verbs
