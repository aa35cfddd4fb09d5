#include "cache/eviction.hpp"

#include "cache/lifetime.hpp"

namespace memfeed {
namespace {

struct Haunt {
  Ghost& ghost;
  std::uint32_t tag;
};

Haunt haunt_of(const Region& region) {
  const std::uint64_t hash = region.pages.start * 0x9e37'79b9'7f4a'7c15;
  static_assert(sizeof(Cache::ghosts) == sizeof(Ghost) << 12);
  return {region.cache->ghosts[hash >> 52], static_cast<std::uint32_t>(hash >> 20) | 1};
}

// Whether a cache of this size could have kept the region until now.
bool is_recent(const Cache& cache, const Ghost& ghost) {
  const std::uint32_t age = static_cast<std::uint32_t>(cache.counters.evictions) - ghost.eviction;
  return ghost.tag != 0 && age < cache.budget.regions - cache.budget.regions / 16;
}

// Keeps an eighth cold, so that a cooled region has time to be used again.
void cool_oldest(Cache& cache) {
  while (!cache.hot.empty() && cache.cold.count() * 8 < cache.hot.count() &&
         cache.cold.bytes() * 8 < cache.hot.bytes()) {
    // Each batch costs a barrier and a look at every slot.
    const std::size_t batch = std::min(cache.hot.count() / 32 + 1, 64 + cache.slots);
    for (std::size_t count = 0; count < batch; ++count) cool(*cache.hot.front());
    count_holds();
  }
}

bool free_one(Cache& cache) {
  if (cache.garbage.empty()) {
    cool_oldest(cache);
    Region* victim = cache.cold.front();
    if (victim == nullptr) return collect(cache, 1) != 0;
    ++cache.counters.evictions;
    if (const auto [ghost, tag] = haunt_of(*victim); ghost.tag == tag || !is_recent(cache, ghost))
      ghost = {tag, static_cast<std::uint32_t>(cache.counters.evictions)};
    retire(*victim, MEMFEED_FATE_EVICTED);
    count_holds();
  }
  collect(cache, 1);
  return true;
}

// Garbage goes first, and then the cache with most to spare.
Cache* best_donor(const Cache& needy) {
  Cache* best = nullptr;
  std::size_t most = 0;
  for (Cache* cache = domain.caches; cache != nullptr; cache = cache->next) {
    if (cache != &needy && !cache->uses_reclaimer()) continue;
    if (!cache->garbage.empty()) return cache;
    if (const std::size_t spare = cache->cold.bytes() + cache->hot.bytes(); spare > most) {
      best = cache;
      most = spare;
    }
  }
  return best;
}

// A deregister that uses another cache must not wait for its own return.
bool may_wait() {
  for (const Region* region = domain.leaving.front(); region != nullptr; region = region->next)
    if (pthread_equal(region->remover, pthread_self()) != 0) return false;
  return !domain.leaving.empty();
}

bool free_own(Cache& cache) {
  // What the reclaimer is at is stale already, so it is better to wait than to evict.
  const bool reclaiming =
      domain.reclaiming != nullptr && domain.reclaiming->cache == &cache && may_wait();
  if ((!reclaiming || !cache.garbage.empty()) && free_one(cache)) return true;
  if (cache.leaving == 0 || !may_wait()) return false;
  await_departure();
  return true;
}

}  // namespace

bool free_something(Cache& cache) {
  // A donor that has only held regions leaves them out of its lists, and is not chosen again.
  while (Cache* donor = best_donor(cache)) {
    if (domain.reclaiming != nullptr && donor->garbage.empty() && may_wait()) break;
    if (free_one(*donor)) return true;
  }
  if (!may_wait()) return false;
  await_departure();
  return true;
}

const Limit* make_room(Cache& cache, std::size_t size) {
  for (;;) {
    if (const Limit* limit = cache.budget.obstacle(size)) {
      if (size > cache.budget.limits.bytes.value || !free_own(cache)) return limit;
    } else if (const Limit* shared = domain.budget.obstacle(size)) {
      if (!free_something(cache)) return shared;
    } else {
      return nullptr;
    }
  }
}

bool was_evicted_lately(const Region& region) {
  if (region.cache->counters.evictions == 0) return false;
  const auto [ghost, tag] = haunt_of(region);
  return ghost.tag == tag && is_recent(*region.cache, ghost);
}

}  // namespace memfeed
