#include "cache/stats.hpp"

#include <cstdio>

#include "cache/events.hpp"
#include "lib/abi.hpp"
#include "lib/level.hpp"
#include "lib/unread.hpp"

namespace memfeed {
namespace {

void read_counts(const Cache* only, memfeed_cache_stats& stats) {
  await_events();
  const Locked locked;
  apply_events();
  Counters total = only != nullptr ? Counters{} : domain.of_destroyed;
  for (const Cache* cache = domain.caches; cache != nullptr; cache = cache->next)
    if (only == nullptr || only == cache) add_counters(total, *cache);
  stats.hits = total.hits;
  stats.misses = total.misses;
  stats.uncached = total.uncached;
  stats.registrations = total.registrations;
  stats.deregistrations = total.deregistrations;
  stats.evictions = total.evictions;
  stats.invalidations = total.invalidations;
  stats.freed_in_flight = total.freed_in_flight;

  const Budget& budget = only != nullptr ? only->budget : domain.budget;
  const auto& [bytes, regions] = budget.limits;
  stats.bytes = budget.bytes;
  stats.regions = budget.regions;
  stats.peak_bytes = budget.peak_bytes;
  stats.max_bytes = bytes.value;
  stats.max_regions = regions.value;
  std::snprintf(stats.max_bytes_source, sizeof stats.max_bytes_source, "%s", bytes.source);
  std::snprintf(stats.max_regions_source, sizeof stats.max_regions_source, "%s", regions.source);
}

}  // namespace

void add_counters(Counters& total, const Cache& cache) {
  for_each_slot(cache.lanes,
                [&](const Slot& slot) { total.hits += slot.hits.load(std::memory_order_relaxed); });
  for (const auto counter :
       {&Counters::misses, &Counters::uncached, &Counters::registrations, &Counters::evictions,
        &Counters::deregistrations, &Counters::invalidations, &Counters::freed_in_flight})
    total.*counter += cache.counters.*counter;
}

}  // namespace memfeed

int memfeed_cache_get_stats(memfeed_cache* cache_or_null, memfeed_cache_stats* stats) {
  using namespace memfeed;
  if (cache_or_null != nullptr) {
    if (const int error = check_cache("memfeed_cache_get_stats", cache_or_null)) return error;
  }
  memfeed_cache_stats now{};
  if (is_own_domain()) read_counts(cache_or_null, now);
  const memfeed_status coverage = status();
  const bool is_off = cache_or_null != nullptr && !cache_or_null->caches;
  now.level = is_off ? unsigned{MEMFEED_LEVEL_OFF} : coverage.level;
  std::snprintf(now.reason, sizeof now.reason, "%s",
                is_off ? "MEMFEED_CACHE is off" : coverage.reason);
  return write_sized("MEMFEED_CACHE_STATS_INIT", now, stats);
}
