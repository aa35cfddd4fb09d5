#include "adapters/verbs/domains.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "adapters/locked.hpp"
#include "adapters/verbs/dlsym.hpp"
#include "adapters/verbs/next.hpp"
#include "adapters/verbs/stand_ins.hpp"

namespace memfeed::verbs {
namespace {

// Guards every change of `domains`. Lock order: this, then the stand-ins' mutex.
constinit pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
constinit std::array<Domain, 64> domains{};
constinit bool cannot_cache = false;

uintptr_t name_of(const ibv_pd* pd, bool relaxed_ordering) {
  return reinterpret_cast<uintptr_t>(pd) | (relaxed_ordering ? 1U : 0U);
}

const Domain* find(uintptr_t name) {
  for (const Domain& domain : domains) {
    if (domain.name.load(std::memory_order_acquire) == name) return &domain;
  }
  return nullptr;
}

int register_range(void* domain, void* address, size_t length, unsigned access, void** out) {
  Key* key = nullptr;
  const int error = static_cast<Domain*>(domain)->add(address, length, access, &key);
  *out = key;
  return error;
}

void deregister(void* domain, void* key) {
  static_cast<Domain*>(domain)->remove(static_cast<Key*>(key));
}

// Returns why not, or null.
const char* create_cache(Domain& domain, memfeed_cache_stats& stats) {
  const memfeed_registrar registrar{&domain, register_range, deregister};
  memfeed_cache_options options = MEMFEED_CACHE_OPTIONS_INIT;
  ibv_device_attr device{};
  if (MEMFEED_NEXT(ibv_query_device)(domain.pd->context, &device) == 0) {
    options.device_regions = static_cast<size_t>(device.max_mr);
  }
  if (memfeed_cache_create(&registrar, &options, &domain.cache) != 0) return memfeed_last_error();
  memfeed_cache_get_stats(domain.cache, &stats);
  if (stats.level == MEMFEED_LEVEL_OFF) {
    memfeed_cache_destroy(domain.cache);
    return stats.reason;
  }
  if (std::strcmp(stats.max_bytes_source, "RLIMIT_MEMLOCK") == 0) {
    domain.ceiling = stats.max_bytes - stats.max_bytes / 4;
  }
  return nullptr;
}

// After ibv_fork_init, registered pages are left out of the child, and those of idle regions may by
// now hold anything of the program's. Before rdma-core 51, ibv_is_fork_initialized does not tell.
// The cache's own flush is not enough: a region that was passed through may have hidden the pages
// before any hook could see it.
void before_fork() {
  flush_caches();
  pthread_mutex_lock(&mutex);
}

void after_fork_in_parent() { pthread_mutex_unlock(&mutex); }

// The inherited caches are the parent's.
void after_fork_in_child() {
  for (Domain& domain : domains) {
    domain.name.store(0, std::memory_order_relaxed);  // The child has one thread.
    domain.cache = nullptr;
  }
  forget_keys();
  pthread_mutex_unlock(&mutex);
}

// It follows the first cache's creation, so before_fork runs while that can still be used.
void prepare_process() {
  prepare_stand_ins();
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

[[gnu::noinline]] const Domain* add(ibv_pd* pd, bool relaxed_ordering, const void* caller) {
  const uintptr_t name = name_of(pd, relaxed_ordering);
  // Found now, because the reclaimer must not wait for the loader's lock.
  const auto dereg_mr = MEMFEED_NEXT(ibv_dereg_mr);
  // libfabric, wherever it is built in, or a provider that it has loaded.
  const bool is_libfabric =
      object_exports(caller, "fi_getinfo") || object_exports(caller, "fi_prov_ini");
  const Locked locked{mutex};
  if (const Domain* known = find(name)) return known;
  auto* domain = std::ranges::find(domains, nullptr, &Domain::cache);
  if (cannot_cache || domain == domains.end()) return nullptr;

  domain->pd = pd;
  domain->device = pd->context;
  domain->extra_access = relaxed_ordering ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0U;
  domain->dereg_mr = dereg_mr;
  domain->ceiling = SIZE_MAX;
  domain->needs_distinct_keys = is_libfabric;
  memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
  if (const char* reason = create_cache(*domain, stats)) {
    std::fprintf(stderr, "memfeed: nothing is cached: %s\n", reason);
    cannot_cache = true;
    domain->cache = nullptr;
    return nullptr;
  }
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare_process);
  domain->name.store(name, std::memory_order_release);
  return domain;
}

void forget(Domain& domain) {
  domain.name.store(0, std::memory_order_relaxed);  // It publishes nothing.
  if (memfeed_cache_destroy(domain.cache) == 0) {
    domain.cache = nullptr;
  } else {
    memfeed_cache_flush(domain.cache);
  }
}

}  // namespace

const Domain* domain_for(ibv_pd* pd, bool relaxed_ordering, const void* caller) {
  const Domain* domain = find(name_of(pd, relaxed_ordering));
  return domain != nullptr ? domain : add(pd, relaxed_ordering, caller);
}

bool flush_caches() {
  const Locked locked{mutex};
  bool any = false;
  for (const Domain& domain : domains) {
    if (domain.cache != nullptr) any |= memfeed_cache_flush(domain.cache) == 0;
  }
  return any;
}

void forget_domain(const ibv_pd* pd) {
  const Locked locked{mutex};
  for (Domain& domain : domains) {
    if (domain.cache != nullptr && domain.pd == pd) forget(domain);
  }
}

void forget_device(const ibv_context* device) {
  const Locked locked{mutex};
  for (Domain& domain : domains) {
    if (domain.cache == nullptr || domain.device != device) continue;
    give_back_all_of(domain.cache);
    forget(domain);
  }
}

}  // namespace memfeed::verbs
