// One cache for each protection domain and choice of relaxed ordering.
#pragma once

#include <infiniband/verbs.h>
#include <memfeed/cache.h>

#include <cstdint>

#include "adapters/verbs/keys.hpp"

namespace memfeed::verbs {

struct Domain : Registrar {
  // Its release publishes the other fields to the acquire of a look-up. 0 matches no request.
  std::atomic<uintptr_t> name;
  memfeed_cache* cache;  // Null in a free entry.
  const ibv_context* device;
  // libfabric's rxm and efa providers index live regions by key, and refuse a key that is there.
  bool needs_distinct_keys;
};

// Made on first use, to suit the code at `caller`. Null if there can be none; if memfeed cannot
// cache, stderr is told once.
const Domain* domain_for(ibv_pd* pd, bool relaxed_ordering, const void* caller);

// Deregisters all that nobody holds. False if there is no cache.
bool flush_caches();

// Destroys the domain's caches. One that is held is only emptied, and goes with its device.
void forget_domain(const ibv_pd* pd);

// Destroys the caches of all the device's domains, held or not, as the kernel will their keys.
void forget_device(const ibv_context* device);

}  // namespace memfeed::verbs
