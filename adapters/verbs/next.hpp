// The functions that the preload stands in front of. It does not link libibverbs, since that would
// load the system's copy ahead of one that the program brings.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

// The header's macros choose among the functions that the preload defines.
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace memfeed::verbs {

// libibverbs' own definition, however it was loaded, or null. It then stays loaded.
void* find_original(const char* name);

// The definition in a later preload, or else libibverbs' own.
void* find_next(const char* name);

template <auto& Function>
auto* next(const char* name) {
  // Relaxed: every thread finds the same address, and the loader has published what is there.
  static constinit std::atomic<void*> known;
  void* address = known.load(std::memory_order_relaxed);
  if (address == nullptr) {
    address = find_next(name);
    known.store(address, std::memory_order_relaxed);
  }
  return reinterpret_cast<decltype(&Function)>(address);
}

#define MEMFEED_NEXT(function) ::memfeed::verbs::next<function>(#function)

// A real registration.
ibv_mr* register_uncached(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access);

}  // namespace memfeed::verbs
