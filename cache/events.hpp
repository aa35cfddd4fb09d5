// The caches as a subscriber of the ring.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

// Needs no lock. If not, the stale regions are seen to be unfit for hits.
inline bool has_new_events() { return (process.ring.gate() & gate_applied) == 0; }

// Retires the regions that events have made stale. Needs the lock.
void apply_new_events();
inline void apply_events() {
  if (has_new_events()) apply_new_events();
}

}  // namespace memfeed
