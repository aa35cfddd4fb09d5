// Ranges that the caller vouches for. They have indexes of their own, which events do not touch.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

// These need the domain's lock.
bool is_kept(Cache& cache, Range pages);
void drop(Cache& cache, Range bytes);

}  // namespace memfeed
