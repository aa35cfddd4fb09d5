// Making, emptying and ending caches.
#include "cache/cache.hpp"

#include "cache/events.hpp"
#include "cache/keep.hpp"
#include "cache/lifetime.hpp"
#include "cache/reclaimer.hpp"
#include "cache/shortcuts.hpp"
#include "cache/stats.hpp"
#include "lib/abi.hpp"
#include "lib/level.hpp"
#include "lib/unread.hpp"

namespace memfeed {

constinit Domain domain;

namespace {

// Under the lifecycle lock. Unlike the domain's list, this is whole whenever a fork may come.
Cache* by_id[cache_ids];
std::size_t cache_count = 0;  // of this process's own

// In a forked child the domain is the parent's, and may be locked or half changed. Its caches are
// left as they are, with their ids, except that they can no longer hit.
void begin_domain() {
  for (const Cache* cache : by_id)
    if (cache != nullptr) wipe_shortcuts(*cache);
  cache_count = 0;
  new (&domain) Domain;
  domain.read_only_pins_may_move = !os::kernel_is_at_least(6, 2);
  prepare_holds();
  domain.position = process.ring.head();
  // Release: whoever finds this generation here may take the lock.
  domain.generation.store(generation(), std::memory_order_release);
}

// Caches share the process's limits, unless their own options add up to more.
void share_limits() {
  const auto share = [](Limit Limits::*kind) {
    Limit total = domain.caches->process_limits.*kind;
    std::uint64_t sum = 0;
    for (const Cache* cache = domain.caches; cache != nullptr; cache = cache->next) {
      const Limit& own = cache->budget.limits.*kind;
      if (own.origin == Limit::Origin::option && __builtin_add_overflow(sum, own.value, &sum))
        sum = UINT64_MAX;
      if (own.value > total.value) total = own;
    }
    if (total.origin != Limit::Origin::setting && sum > total.value)
      total = {sum, "the options of all caches", "raise those options", Limit::Origin::option};
    domain.budget.limits.*kind = total;
  };
  if (domain.caches == nullptr) return;
  share(&Limits::bytes);
  share(&Limits::regions);
}

int make_cache(Cache*& cache) {
  const Lock lifecycle(process.lifecycle);
  if (!is_own_domain()) begin_domain();
  Cache** place = std::find(by_id + 1, std::end(by_id), nullptr);
  if (place == std::end(by_id))
    return fail(-EMFILE, "memfeed_cache_create: the process has %zu caches already", cache_ids - 1);
  *place = cache = map_cache(static_cast<std::size_t>(place - by_id));
  return cache != nullptr ? 0 : fail(-ENOMEM, "memfeed_cache_create: out of memory");
}

int add(Cache& cache) {
  const Lock lifecycle(process.lifecycle);
  if (cache_count == 0) {
    if (const int error = start_reclaimer())
      return fail(error, "memfeed_cache_create: no thread can be started: %s", describe(error));
  }
  ++cache_count;

  const Locked locked;
  cache.next = domain.caches;
  domain.caches = &cache;
  share_limits();
  return 0;
}

// Needs the lock.
bool is_in_use(const Cache& cache) {
  bool in_use = false;
  for_each_slot(cache.lanes, [&](Slot& slot) {
    settle_slot(slot);
    in_use |= slot.region() != nullptr;
  });
  for (const Region* region = domain.pending.front(); region != nullptr; region = region->next)
    in_use |= region->cache == &cache;
  return in_use;
}

int empty_and_unlink(Cache& cache) {
  const Locked locked;
  if (is_in_use(cache))
    return fail(-EBUSY, "memfeed_cache_destroy: a region is still held; release it first");
  drop(cache, all_memory);
  collect_all(cache);
  Cache** link = &domain.caches;
  while (*link != &cache) link = &(*link)->next;
  *link = cache.next;
  add_counters(domain.of_destroyed, cache);
  unbind_slots(cache);
  share_limits();
  return 0;
}

void free_cache(Cache* cache) {
  if (cache->caches) unsubscribe();
  const Lock lifecycle(process.lifecycle);
  *std::ranges::find(by_id, cache) = nullptr;
  unmap_cache(cache);
}

}  // namespace

int explain_bad_cache(const char* call, const Cache* cache) {
  return cache == nullptr ? fail(-EINVAL, "%s: the cache is null", call) : fail_in_child(call);
}

}  // namespace memfeed

using namespace memfeed;

int memfeed_cache_create(const memfeed_registrar* registrar,
                         const memfeed_cache_options* options_or_null, memfeed_cache** out) {
  if (out == nullptr) return fail(-EINVAL, "memfeed_cache_create: `out` is null");
  *out = nullptr;
  if (registrar == nullptr || registrar->register_range == nullptr ||
      registrar->deregister == nullptr)
    return fail(-EINVAL, "memfeed_cache_create: pass a registrar with both of its functions");
  memfeed_cache_options options;
  if (const int error = read_options("MEMFEED_CACHE_OPTIONS_INIT", options_or_null, options))
    return error;
  if (options.flags > MEMFEED_CACHE_CALLER_THREADS)
    return fail(-EINVAL, "memfeed_cache_create: unknown flags");
  Settings settings{};
  if (const int error = read_settings(settings)) return error;

  prepare_process();
  Cache* cache = nullptr;
  if (const int error = make_cache(cache)) return error;
  cache->generation = generation();
  cache->caches = settings.cache != 0;
  cache->registrar = *registrar;
  cache->options = options;
  cache->process_limits = limits_of_process(settings);
  cache->budget.limits = limits_of_cache(cache->process_limits, options);
  if (cache->caches) subscribe(settings);
  if (const int error = add(*cache)) {
    free_cache(cache);
    return error;
  }
  *out = cache;
  return 0;
}

int memfeed_cache_destroy(memfeed_cache* cache) {
  // A forked child leaves its parent's registrations alone.
  if (cache == nullptr || cache->generation != generation()) return 0;
  if (const int error = empty_and_unlink(*cache)) return error;
  {
    const Lock lifecycle(process.lifecycle);
    if (--cache_count == 0) stop_reclaimer();
  }
  const auto on_destroy = cache->options.on_destroy;
  void* context = cache->registrar.context;
  free_cache(cache);
  if (on_destroy != nullptr) on_destroy(context);
  return 0;
}

int memfeed_cache_flush(memfeed_cache* cache) {
  if (const int error = check_cache("memfeed_cache_flush", cache)) return error;
  const Locked locked;
  retire_all(*cache, all_memory, MEMFEED_FATE_DROPPED, [](const Region&) {});
  count_holds();
  collect_all(*cache);
  return 0;
}

int memfeed_cache_progress(memfeed_cache* cache) {
  if (const int error = check_cache("memfeed_cache_progress", cache)) return error;
  await_events();
  const Locked locked;
  apply_events();
  return collect(*cache);
}
