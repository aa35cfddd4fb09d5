// One cache for each protection domain and choice of relaxed ordering.
#pragma once

#include <infiniband/verbs.h>
#include <memfeed/cache.h>

namespace memfeed::verbs {

// Made on first use. Null if there can be none; if memfeed cannot cache, stderr is told once.
memfeed_cache* cache_for(ibv_pd* pd, bool relaxed_ordering);

// Deregisters all that nobody holds. False if there is no cache.
bool flush_caches();

// Destroys the domain's caches. One that is held is only emptied, and goes with its device.
void forget_domain(const ibv_pd* pd);

// Destroys the caches of all the device's domains, held or not, as the kernel will their keys.
void forget_device(const ibv_context* device);

}  // namespace memfeed::verbs
