// These need the domain's lock.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

// Hits of the cache with this id, and of those that had it before.
std::uint64_t hits_of(std::size_t id);

void add_counters(Counters& total, const Cache& cache);

}  // namespace memfeed
