// Holds. Each is a slot of the acquiring thread, and the caller's handle is that slot; so a hit and
// a release are one plain store each. Whoever retires a region pays instead: it makes the region
// unfit for hits, runs a barrier on every thread, and then counts the slots that still name it.
#pragma once

#include <memfeed/hit.h>

#include "cache/region.hpp"
#include "lib/process.hpp"

// A slot. Slots are never freed, and outlive their thread.
struct alignas(64) memfeed_region {
  // Set by the owning thread, and cleared by whoever releases.
  std::atomic<memfeed::Region*> region{nullptr};
  // Under the lock: the region whose count includes this slot. A release must take the lock if set.
  std::atomic<memfeed::Region*> counted{nullptr};
  // The bytes that were asked for. Relaxed: only a diagnostic reads them, of holds that it races.
  std::atomic<memfeed::Address> start{0}, end{0};
  std::atomic<memfeed_region*> next{nullptr};  // a thread's slots form a ring
  const std::atomic<std::uint64_t>* gate = memfeed::process.ring.gate_word();
};

namespace memfeed {

using Slot = memfeed_region;

inline constexpr std::size_t most_caches = 4096;

// What a hit needs of its thread.
struct Holder {
  Slot* slot;  // where the next hold goes, if that is free
  // By cache. Relaxed, and not read-modify-write: only the owner writes, and stats only sum.
  std::atomic<std::uint64_t> hits[most_caches];
};

// Before a thread's first acquire, one whose slot is never free.
inline Holder& this_holder() { return *reinterpret_cast<Holder*>(memfeed_hit_thread_1); }

// A thread's part in the caches. When the thread ends, the next new one takes it over.
struct Thread {
  Slot first_slots[4];  // few, since each is looked at whenever a hot region is retired
  Thread* next;
  std::atomic<bool> in_use;
  std::size_t slots, passed;  // the latter since its free slots were last counted
  Holder holder;
};

template <class Visit>
void for_each_slot_of(Thread& thread, Visit visit) {
  Slot* slot = thread.first_slots;
  do {
    visit(*slot);
    slot = slot->next.load(std::memory_order_relaxed);  // written by the owner, under the lock
  } while (slot != thread.first_slots);
}

// Moves this thread on to a free slot, if it has enough of them. Needs no lock.
Slot* find_free_slot();

// These need the caches' lock.
Slot* make_free_slot();  // null if memory is lacking
Thread* first_thread();
std::size_t slot_count();

template <class Visit>
void for_each_slot(Visit visit) {
  for (Thread* thread = first_thread(); thread != nullptr; thread = thread->next)
    for_each_slot_of(*thread, visit);
}

// Readies the barrier, or has hits and releases fence for themselves.
void prepare_barrier();
// As if every thread of the process had run a full fence at this moment.
void barrier_on_all_threads();

}  // namespace memfeed
