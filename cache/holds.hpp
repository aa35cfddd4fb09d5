// Holds. Each is a slot of the acquiring thread, and the caller's handle is that slot; so a hit and
// a release are one plain store each. Whoever retires a region pays instead: it makes the region
// unfit for hits, runs a barrier on every thread, and then counts the slots that still name it.
#pragma once

#include "cache/region.hpp"
#include "lib/process.hpp"

// The library's own hits know where the gate is.
inline std::uintptr_t memfeed_hit_gate() { return memfeed::process.ring.gate() & 255; }
#include <memfeed/hit.h>

// A slot. Slots are never freed, and outlive their thread. They begin as zeroed memory.
struct alignas(16) memfeed_region {
  static constexpr memfeed::Address unbound = 0, free = MEMFEED_HIT_FREE;

  // A region, which the owning thread sets; or `free`, which whoever releases sets.
  std::atomic<memfeed::Address> holds;
  // Under the lock: the region whose count includes this slot. A release must take the lock if set.
  std::atomic<memfeed::Region*> counted;
  // The bytes that were asked for. Relaxed: only a diagnostic reads them, of holds that it races.
  std::atomic<memfeed::Address> start, length;
  // Relaxed, and not read-modify-write: only the owner writes, and stats only sum.
  std::atomic<std::uint64_t> hits;
  // The owner writes it: under the lock in a ring, and freely in a first slot, where no one else
  // reads it.
  memfeed_region* next;

  // In both, acquire pairs with the release of a hold: its use of the key is over.
  [[nodiscard]] bool is_free() const { return holds.load(std::memory_order_acquire) == free; }
  [[nodiscard]] memfeed::Region* region() const {
    const memfeed::Address word = holds.load(std::memory_order_acquire);
    return word > free ? reinterpret_cast<memfeed::Region*>(word) : nullptr;
  }
};

namespace memfeed {

using Slot = memfeed_region;

// One thread's slots for one cache. A later cache with the same id takes them over.
struct alignas(128) Lane {
  Slot first;
  Lane* next;  // of the same cache
  std::size_t ring_size;
  std::size_t passed;  // busy slots that searches have passed since the free ones were counted
  Slot ring;  // at first alone, since each slot is looked at whenever a hot region is retired

  [[nodiscard]] Slot*& last_taken() { return first.next; }
};

// A cache's id is part of its address. Zero is that of the null pointer.
inline constexpr std::size_t cache_ids = MEMFEED_HIT_LANE_BITS / sizeof(Lane) + 1;

inline Lane& this_lane(const memfeed_cache* cache) {
  return *reinterpret_cast<Lane*>(memfeed_hit_first_slot(cache));
}

// A free slot of this thread, if it has enough of them for the cache. Needs no lock.
// Never inlined, so that no address of a thread-local variable is kept across the registrar.
[[gnu::noinline]] Slot* find_free_slot(const memfeed_cache& cache);

// The rest needs the caches' lock.
[[gnu::noinline]] Slot* make_free_slot(memfeed_cache& cache);  // null if memory is lacking

template <class Visit>
void for_each_slot(Lane& lane, Visit visit) {
  visit(lane.first);
  Slot* slot = &lane.ring;
  do {
    visit(*slot);
    slot = slot->next;
  } while (slot != &lane.ring);
}

template <class Visit>
void for_each_slot(Lane* lanes, Visit visit) {
  for (Lane* lane = lanes; lane != nullptr; lane = lane->next) for_each_slot(*lane, visit);
}

// For a cache that ends, and has no holds.
void unbind_slots(memfeed_cache& cache);

// Readies the barrier, or has hits fence for themselves.
void prepare_holds();
// As if every thread of the process had run a full fence at this moment.
void barrier_on_all_threads();

}  // namespace memfeed
