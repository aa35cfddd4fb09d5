#include "adapters/verbs/domains.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "adapters/locked.hpp"
#include "adapters/verbs/next.hpp"
#include "adapters/verbs/stand_ins.hpp"

namespace memfeed::verbs {
namespace {

struct Domain {
  // Its release publishes the other fields to the acquire in find(). 0 matches no request.
  std::atomic<uintptr_t> name;
  memfeed_cache* cache;  // Null in a free entry.
  ibv_pd* pd;
  const ibv_context* device;
  unsigned extra_access;
  decltype(&ibv_dereg_mr) dereg_mr;
  // For the caches of all domains together. It leaves part of memlock to queues that are made by
  // inline or provider-specific calls, for which the preload cannot make room.
  size_t ceiling;
};

// Guards every change of `domains`. Lock order: this, then the stand-ins' mutex.
constinit pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
constinit std::array<Domain, 64> domains{};
constinit bool cannot_cache = false;

constinit std::atomic<size_t> cached_bytes;  // Relaxed: it is a count, and publishes nothing.

uintptr_t name_of(const ibv_pd* pd, bool relaxed_ordering) {
  return reinterpret_cast<uintptr_t>(pd) | (relaxed_ordering ? 1U : 0U);
}

memfeed_cache* find(uintptr_t name) {
  for (const Domain& domain : domains) {
    if (domain.name.load(std::memory_order_acquire) == name) return domain.cache;
  }
  return nullptr;
}

int register_range(void* context, void* address, size_t length, unsigned access, void** key) {
  const auto& domain = *static_cast<Domain*>(context);
  if (length > domain.ceiling) return -E2BIG;  // Evicting would not help.
  int error = ENOMEM;
  if (cached_bytes.fetch_add(length, std::memory_order_relaxed) + length <= domain.ceiling) {
    *key = register_uncached(domain.pd, address, length, reinterpret_cast<uintptr_t>(address),
                             access | domain.extra_access);
    if (*key != nullptr) return 0;
    error = errno != 0 ? errno : EIO;
  }
  cached_bytes.fetch_sub(length, std::memory_order_relaxed);
  return -error;
}

void deregister(void* context, void* key) {
  auto* mr = static_cast<ibv_mr*>(key);
  const size_t length = mr->length;
  static_cast<Domain*>(context)->dereg_mr(mr);
  cached_bytes.fetch_sub(length, std::memory_order_relaxed);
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

// Where the kernel does not copy pinned pages on fork, libibverbs leaves registered pages out of
// the child. Those of idle regions may by now hold anything of the program's.
void before_fork() {
  const auto fork_status = reinterpret_cast<int (*)()>(find_original("ibv_is_fork_initialized"));
  constexpr int pages_are_left_out = 1;  // IBV_FORK_ENABLED, which older headers lack.
  if (fork_status == nullptr || fork_status() == pages_are_left_out) flush_caches();
  pthread_mutex_lock(&mutex);
}

void after_fork_in_parent() { pthread_mutex_unlock(&mutex); }

// The inherited caches are the parent's.
void after_fork_in_child() {
  for (Domain& domain : domains) {
    domain.name.store(0, std::memory_order_relaxed);  // The child has one thread.
    domain.cache = nullptr;
  }
  cached_bytes.store(0, std::memory_order_relaxed);
  pthread_mutex_unlock(&mutex);
}

// It follows the first cache's creation, so before_fork runs while that can still be used.
void prepare_process() {
  prepare_stand_ins();
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

[[gnu::noinline]] memfeed_cache* add(ibv_pd* pd, bool relaxed_ordering) {
  const uintptr_t name = name_of(pd, relaxed_ordering);
  // Found now, because the reclaimer must not wait for the loader's lock.
  const auto dereg_mr = MEMFEED_NEXT(ibv_dereg_mr);
  const Locked locked{mutex};
  if (memfeed_cache* cache = find(name)) return cache;
  auto* domain = std::ranges::find(domains, nullptr, &Domain::cache);
  if (cannot_cache || domain == domains.end()) return nullptr;

  domain->pd = pd;
  domain->device = pd->context;
  domain->extra_access = relaxed_ordering ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0U;
  domain->dereg_mr = dereg_mr;
  domain->ceiling = SIZE_MAX;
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
  return domain->cache;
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

memfeed_cache* cache_for(ibv_pd* pd, bool relaxed_ordering) {
  memfeed_cache* cache = find(name_of(pd, relaxed_ordering));
  return cache != nullptr ? cache : add(pd, relaxed_ordering);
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
