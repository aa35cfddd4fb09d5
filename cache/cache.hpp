// A cache, and the domain: what all caches of a process share. They have one lock, one place in
// the ring and one budget. Hits do not take the lock, and the registrar never runs under it.
#pragma once

#include "cache/holds.hpp"
#include "cache/index.hpp"
#include "cache/limits.hpp"
#include "lib/process.hpp"

namespace memfeed {

using Regions = List<Region>;

struct Counters {
  std::uint64_t hits;  // only in sums: a live cache's are counted by slot
  std::uint64_t misses, uncached, registrations, deregistrations, evictions, invalidations,
      freed_in_flight;
};

// The regions with one set of remote rights. Each index has a pool to itself, so whatever it
// once pointed to is still of this cache, has these rights, and is kept or cached as it was.
struct RightsClass {
  Index cached, kept;
  Pool<Region> pools[2];  // by Region::kept
  bool has_writable_shortcuts = false;
};

// The regions evicted last, by a hash of their address. One that comes back is in use after all.
struct Ghost {
  std::uint32_t tag, eviction;
};

}  // namespace memfeed

struct memfeed_cache {
  memfeed::Range mapping;  // see shortcuts.hpp
  unsigned generation = 0;
  bool caches = false;  // MEMFEED_CACHE
  memfeed_registrar registrar{};
  memfeed_cache_options options{};
  memfeed::Limits process_limits;  // as they were when it was made

  // The rest belongs to the lock.
  alignas(64) memfeed::Budget budget;
  memfeed::Counters counters{};
  memfeed::Lane* lanes = nullptr;
  std::size_t slots = 0;
  memfeed::Regions cold;     // not held, oldest first
  memfeed::Regions hot;      // in order of promotion
  memfeed::Regions garbage;  // dead and not held
  std::size_t leaving = 0;   // deregistrations in progress
  std::size_t kept_regions = 0;
  bool has_cooling = false;
  unsigned classes_in_use = 0;  // a bit each
  memfeed_cache* next = nullptr;
  memfeed::RightsClass classes[memfeed::rights_classes];
  memfeed::Ghost ghosts[4096];

  [[nodiscard]] bool uses_reclaimer() const {
    return (options.flags & MEMFEED_CACHE_CALLER_THREADS) == 0;
  }
};

namespace memfeed {

using Cache = memfeed_cache;

struct Domain {
  std::atomic<unsigned> generation{0};
  bool read_only_pins_may_move = false;

  alignas(64) Mutex mutex;  // guards the rest
  Position position = 0;    // the ring has been applied up to here
  Budget budget;
  Cache* caches = nullptr;
  Regions pending, cooling;
  Regions in_flight;                   // dead, but held
  std::size_t for_reclaimer = 0;       // garbage that the reclaimer may take
  Regions leaving;                     // being deregistered
  const Region* reclaiming = nullptr;  // the one of those that is the reclaimer's
  os::Futex departures{0};             // twice those that have ended, plus one while someone waits
  std::atomic<std::size_t> awaited{
      0};  // those that a fork waits for; it reads this without the lock
  Counters of_destroyed{};
};

extern Domain domain;

// False before the first cache, and in a forked child until it makes one. Acquire pairs with that.
inline bool is_own_domain() {
  const unsigned made_in = domain.generation.load(std::memory_order_acquire);
  return made_in != 0 && made_in == generation();
}

// Holds the domain's lock. Garbage that is left behind goes to the reclaimer.
class Locked {
 public:
  Locked() { domain.mutex.lock(); }
  ~Locked() {
    const bool has_garbage = domain.for_reclaimer != 0;
    domain.mutex.unlock();
    if (has_garbage) [[unlikely]]
      process.ring.wake();
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
};

// Lets go of it for a while.
class Unlocked {
 public:
  Unlocked() { domain.mutex.unlock(); }
  ~Unlocked() { domain.mutex.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
};

template <class Visit>
void for_each_class(Cache& cache, Visit visit) {
  for (unsigned bits = cache.classes_in_use; bits != 0; bits &= bits - 1)
    visit(cache.classes[std::countr_zero(bits)]);
}

inline RightsClass& class_of(const Region& region) {
  return region.cache->classes[class_of(region.access)];
}

int explain_bad_cache(const char* call, const Cache* cache);
inline int check_cache(const char* call, const Cache* cache) {
  return cache != nullptr && cache->generation == generation() ? 0 : explain_bad_cache(call, cache);
}

}  // namespace memfeed
