// Holds. Each is a slot of the acquiring thread, and the caller's handle is that slot; so a hit and
// a release are one plain store each. Whoever retires a region pays instead: it makes the region
// unfit for hits, runs a barrier on every thread, and then counts the slots that still name it.
#pragma once

#include <memfeed/hit.h>

#include "cache/region.hpp"
#include "lib/process.hpp"

// A slot. Slots are never freed, and outlive their thread.
struct alignas(64) memfeed_region {
  static memfeed::Address free_for(const memfeed_cache* cache) {
    return reinterpret_cast<memfeed::Address>(cache) + memfeed::gate_applied;
  }
  static constexpr memfeed::Address unbound = 64 + memfeed::gate_applied;  // no cache is there

  // A region, which the owning thread sets; or `when_free`, which whoever releases sets.
  std::atomic<memfeed::Address> holds{unbound};
  // Under the lock: the region whose count includes this slot. A release must take the lock if set.
  std::atomic<memfeed::Region*> counted{nullptr};
  // The bytes that were asked for. Relaxed: only a diagnostic reads them, of holds that it races.
  std::atomic<memfeed::Address> start{0}, length{0};
  memfeed::Address when_free = unbound;  // changes only while no cache uses the slot
  // Relaxed, and not read-modify-write: only the owner writes, and stats only sum.
  std::atomic<std::uint64_t> hits{0};
  memfeed_region* next = this;       // where the owner last went from here, in any of its lanes
  memfeed_region* following = this;  // in the lane's ring; written by the owner, under the lock

  // In both, acquire pairs with the release of a hold: its use of the key is over.
  [[nodiscard]] bool is_free_for(const memfeed_cache* cache) const {
    return holds.load(std::memory_order_acquire) == free_for(cache);
  }
  [[nodiscard]] memfeed::Region* region() const {
    const memfeed::Address word = holds.load(std::memory_order_acquire);
    return (word & memfeed::gate_applied) == 0 ? reinterpret_cast<memfeed::Region*>(word) : nullptr;
  }
};

namespace memfeed {

using Slot = memfeed_region;

inline constexpr std::size_t most_caches = 4096;

// One thread's slots for one cache. A later cache with the same id takes them over.
struct Lane {
  Slot first_slots[2];  // few, since each is looked at whenever a hot region is retired
  Slot* cursor = first_slots;
  std::size_t slots = 0, passed = 0;  // the latter since its free slots were last counted
  Lane *next = nullptr, *next_free = nullptr;
};

// Where this thread's next hold goes, if that is free. At first, a slot that never is.
inline Slot& this_slot() { return *reinterpret_cast<Slot*>(memfeed_hit_slot_1); }

// Moves this thread on to a free slot, if it has enough of them for the cache. Needs no lock.
// Never inlined, so that no address of a thread-local variable is kept across the registrar.
[[gnu::noinline]] Slot* find_free_slot(const memfeed_cache& cache);

// The rest needs the caches' lock.
[[gnu::noinline]] Slot* make_free_slot(memfeed_cache& cache);  // null if memory is lacking

template <class Visit>
void for_each_slot(Lane* lanes, Visit visit) {
  for (Lane* lane = lanes; lane != nullptr; lane = lane->next) {
    Slot* slot = lane->first_slots;
    do {
      visit(*slot);
      slot = slot->following;
    } while (slot != lane->first_slots);
  }
}

// For a cache that ends, and has no holds.
void unbind_slots(memfeed_cache& cache);

// Leaves a parent's slots behind, and readies the barrier or has hits fence for themselves.
void prepare_holds();
// As if every thread of the process had run a full fence at this moment.
void barrier_on_all_threads();

}  // namespace memfeed
