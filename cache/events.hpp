// The caches as a subscriber of the ring.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

// Needs no lock. Acquire pairs with apply_new_events.
inline bool has_new_events() {
  return process.ring.head() != domain.position.load(std::memory_order_acquire);
}

// Retires the regions that events have made stale. Needs the lock.
void apply_new_events();
inline void apply_events() {
  if (has_new_events()) apply_new_events();
}

}  // namespace memfeed
