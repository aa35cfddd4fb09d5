// A region's way from cold to hot and back, and on to its deregistration. All of this needs the
// domain's lock; the functions that call the registrar or wait let go of it meanwhile.
#pragma once

#include "cache/cache.hpp"
#include "lib/observer.hpp"

namespace memfeed {

// Puts a region in the list that its state calls for.
void file(Region& region);

// Opens a region to hits that take no lock.
void warm(Region& region);

// Closes it to them. Its holds are unknown until count_holds.
void cool(Region& region);
void count_cooled_holds();
inline void count_holds() {
  if (!domain.cooling.empty()) count_cooled_holds();
}

// A hold that is taken under the lock.
void hold(Slot& slot, Region& region);

// If the hold that a slot was counted for has ended, takes it off the count and returns its region.
// Anyone may do this for any slot at any time.
Region* settle_slot(Slot& slot);

// Ends a region that is in no index.
void bury(Region& region, unsigned fate);

// Takes a cached region out of its index, and ends it.
void retire(Region& region, unsigned fate);

// Retires what is cached in `pages`, calling `each` first; dooms what is being registered there.
template <class Each>
void retire_all(Cache& cache, Range pages, unsigned fate, Each each) {
  for_each_class(cache, [&](RightsClass& rights) {
    rights.cached.remove_all(pages, [&](Region& region) {
      each(region);
      retire(region, fate);
    });
  });
  for (Region* region = domain.pending.front(); region != nullptr; region = region->next)
    if (region->cache == &cache && !region->kept && region->pages.overlaps(pages))
      region->fate = static_cast<std::uint8_t>(fate);
}

// Deregisters a piece of garbage.
void deregister(Region& region);

// Deregisters up to `most` pieces of a cache's garbage, and returns how many.
inline int collect(Cache& cache, int most = INT_MAX) {
  int count = 0;
  for (; count < most && !cache.garbage.empty(); ++count) deregister(*cache.garbage.front());
  return count;
}

// Gives a region's share of the budgets and its memory back.
void dispose(Region& region);

// Waits until some deregistration that is in progress has ended.
void await_departure();

// Leaves no garbage registered, not even what another thread has begun on.
inline void collect_all(Cache& cache) {
  for (collect(cache); cache.leaving != 0; collect(cache)) await_departure();
}

void observe_registrar(unsigned kind, const Region& region, std::uint64_t nanoseconds);

// Runs a call to the registrar, without the lock, and returns how long it took if that is wanted.
template <class Call>
std::uint64_t call_registrar(unsigned kind, Call call) {
  const Unlocked unlocked;
  const std::uint64_t start = is_observed(kind) ? os::now_in_nanoseconds() : 0;
  call();
  return start != 0 ? os::now_in_nanoseconds() - start : 0;
}

}  // namespace memfeed
