// Makes room. A region starts cold and turns hot when it is used again, so hits record nothing, and
// a scan only churns the cold ones. To see whether hot regions are still in use, the oldest are
// cooled: a hit then takes the lock once, and makes them hot again. Needs the domain's lock.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

// Evicts until a region of `size` fits both budgets. Returns the limit in the way if all is held.
const Limit* make_room(Cache& cache, std::size_t size);

// For a registrar that has run out: frees one region of any cache. False if all is held.
bool free_something(Cache& cache);

bool was_evicted_lately(const Region& region);

}  // namespace memfeed
