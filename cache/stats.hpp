// This needs the domain's lock.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

void add_counters(Counters& total, const Cache& cache);

}  // namespace memfeed
