// The ibv_mr that a caller gets for a cached registration: its own range, with cached keys.
#pragma once

#include <infiniband/verbs.h>
#include <memfeed/cache.h>

#include <array>
#include <atomic>
#include <cstddef>

#include "adapters/verbs/keys.hpp"

namespace memfeed::verbs {

struct alignas(64) StandIn {
  ibv_mr mr;
  // Binding a window casts `mr` to the provider's larger struct, to read its type and whether it
  // has IBV_ACCESS_MW_BIND or IBV_ACCESS_ZERO_BASED. Zeros say: an ordinary region, with neither.
  std::array<std::byte, 32> provider_fields;
  // Null while there is no hold. Relaxed: other threads only compare it with a cache that they are
  // closing, and the program orders that after every use of the cache.
  std::atomic<memfeed_cache*> cache;
  memfeed_region* hold;
  Key* taken;   // Null if the key is shared.
  ibv_mr* own;  // Takes the hold's place after ibv_rereg_mr.
  StandIn* next_spare;
  unsigned access;
};

// Null when all are in use. Taking and giving back touch only this thread's memory, as a rule.
StandIn* take_stand_in();
void give_back(StandIn& stand_in);

// Null for a real ibv_mr, of which it reads nothing.
StandIn* as_stand_in(ibv_mr* mr);

void end_hold(StandIn& stand_in);

// For registrations that the program abandons by closing their device.
void give_back_all_of(const memfeed_cache* cache);

// Call it once, before the first take.
void prepare_stand_ins();

}  // namespace memfeed::verbs
