// Holds. Each is a slot of the acquiring thread, and the caller's handle is that slot; so a hit and
// a release are one plain store each. Whoever retires a region pays instead: it makes the region
// unfit for hits, runs a barrier on every thread, and then counts the slots that still name it.
#pragma once

#include "cache/region.hpp"

// A slot. Slots are never freed, and outlive their thread.
struct alignas(64) memfeed_region {
  // Set by the owning thread, and cleared by whoever releases.
  std::atomic<memfeed::Region*> region{nullptr};
  // Under the lock: the region whose count includes this slot. A release must take the lock if set.
  std::atomic<memfeed::Region*> counted{nullptr};
  // The bytes that were asked for. Relaxed: only a diagnostic reads them, of holds that it races.
  std::atomic<memfeed::Address> start{0}, end{0};
  std::atomic<memfeed_region*> next{nullptr};  // a thread's slots form a ring
};

namespace memfeed {

using Slot = memfeed_region;

inline constexpr std::size_t most_caches = 4096;

// A thread's part in the caches. When the thread ends, the next new one takes it over.
struct Holder {
  Slot* slot;  // where the next hold goes, if that is free
  Slot* first;
  Holder* next;
  std::atomic<bool> in_use;
  std::size_t slots, passed, found;  // the last two are of the present lap round the ring
  // By cache. Relaxed, and not read-modify-write: only the owner writes, and stats only sum.
  std::atomic<std::uint64_t> hits[most_caches];
};

// glibc has a little static thread-local space for libraries that come by dlopen; musl has none.
#ifdef __GLIBC__
#define MEMFEED_FAST_TLS __attribute__((tls_model("initial-exec")))
#else
#define MEMFEED_FAST_TLS
#endif
extern __thread Holder* this_holder MEMFEED_FAST_TLS;

// Moves this thread on to a free slot, if it has enough of them. Needs no lock.
Slot* find_free_slot();

// These need the caches' lock.
Slot* make_free_slot();  // null if memory is lacking
Holder* first_holder();
std::size_t slot_count();

template <class Visit>
void for_each_slot(Visit visit) {
  for (const Holder* holder = first_holder(); holder != nullptr; holder = holder->next) {
    Slot* slot = holder->first;
    do {
      visit(*slot);
      slot = slot->next.load(std::memory_order_relaxed);  // written under the lock
    } while (slot != holder->first);
  }
}

// Readies the barrier, or has hits and releases fence for themselves.
void prepare_barrier();
// As if every thread of the process had run a full fence at this moment.
void barrier_on_all_threads();

}  // namespace memfeed
