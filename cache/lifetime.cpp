#include "cache/lifetime.hpp"

namespace memfeed {

using State = Region::State;

namespace {

void uncount(Region& region) {
  if (--region.holds == 0) file(region);
}

// The slot may still be counted for a hold that has ended, whose releaser is waiting for the lock.
void count(Slot& slot, Region& region) {
  // Relaxed: it is written under the lock, and the barriers order it for releases.
  Region* earlier = slot.counted.load(std::memory_order_relaxed);
  slot.counted.store(&region, std::memory_order_relaxed);
  ++region.holds;
  if (earlier != nullptr) uncount(*earlier);
}

template <class Visit>
void for_each_cooling_slot(Visit visit) {
  for (Cache* cache = domain.caches; cache != nullptr; cache = cache->next)
    if (cache->has_cooling) for_each_slot(cache->lanes, visit);
}

}  // namespace

void file(Region& region) {
  Cache& cache = *region.cache;
  if (region.cooling) return;
  if (region.state != State::dead) {
    if (region.kept || (region.state == State::cold && region.holds != 0)) {
      Regions::remove(&region);
    } else if (Regions& list = region.state == State::hot ? cache.hot : cache.cold;
               region.list != &list) {
      list.move_to_back(&region);
    }
  } else if (region.holds != 0) {
    domain.in_flight.move_to_back(&region);
  } else {
    cache.garbage.move_to_back(&region);
    if (cache.uses_reclaimer()) ++domain.for_reclaimer;
  }
}

void warm(Region& region) {
  if (!is_observed(MEMFEED_RECORD_ACQUIRE)) {
    region.state = State::hot;
    // Release: a hit that sees an end also sees the region's pages and key.
    region.hit_end[0].store(region.pages.end, std::memory_order_release);
    if ((region.access & MEMFEED_ACCESS_LOCAL_WRITE) != 0)
      region.hit_end[1].store(region.pages.end, std::memory_order_release);
  }
  file(region);
}

void cool(Region& region) {
  if (region.state != State::hot) return;
  // Relaxed: the barrier in count_cooled_holds orders these.
  region.hit_end[0].store(0, std::memory_order_relaxed);
  region.hit_end[1].store(0, std::memory_order_relaxed);
  region.state = State::cold;
  region.cooling = region.cache->has_cooling = true;
  domain.cooling.move_to_back(&region);
}

void count_cooled_holds() {
  // A hit fills its slot and then looks at the region. After the barrier, either we see the slot or
  // it sees the region unfit.
  barrier_on_all_threads();
  bool found_holds = false;
  for_each_cooling_slot([&](Slot& slot) {
    Region* region = slot.region();
    if (region == nullptr || region->list != &domain.cooling ||
        slot.counted.load(std::memory_order_relaxed) == region)
      return;
    count(slot, *region);
    found_holds = true;
  });
  if (found_holds) {
    // A release empties its slot and then looks whether it is counted: the same pairing again.
    barrier_on_all_threads();
    for_each_cooling_slot(settle_slot);
  }
  while (Region* region = domain.cooling.front()) {
    region->cooling = region->cache->has_cooling = false;
    file(*region);
  }
}

void hold(Slot& slot, Region& region) {
  // Relaxed: whoever reads it takes the lock, or gets the handle from this thread.
  slot.holds.store(reinterpret_cast<Address>(&region), std::memory_order_relaxed);
  count(slot, region);
}

Region* settle_slot(Slot& slot) {
  Region* counted = slot.counted.load(std::memory_order_relaxed);
  if (counted == nullptr || slot.region() == counted) return nullptr;
  slot.counted.store(nullptr, std::memory_order_relaxed);
  uncount(*counted);
  return counted;
}

void bury(Region& region, unsigned fate) {
  cool(region);
  region.state = State::dead;
  region.fate = static_cast<std::uint8_t>(fate);
  file(region);
}

void retire(Region& region, unsigned fate) {
  for (Region* next = &region; next != nullptr;) {
    Region& doomed = *next;
    next = class_of(doomed).cached.remove(&doomed);
    bury(doomed, fate);
  }
}

void deregister(Region& region) {
  Cache& cache = *region.cache;
  domain.leaving.move_to_back(&region);
  region.remover = pthread_self();
  if (cache.uses_reclaimer()) --domain.for_reclaimer;
  ++cache.leaving;
  const std::uint64_t nanoseconds = call_registrar(MEMFEED_RECORD_DEREGISTER, [&] {
    cache.registrar.deregister(cache.registrar.context, region.key);
  });
  --cache.leaving;
  if (region.awaited) --domain.awaited;
  region.awaited = false;
  ++cache.counters.deregistrations;
  dispose(region);
  observe_registrar(MEMFEED_RECORD_DEREGISTER, region, nanoseconds);

  // Relaxed: it is written under the lock, and waiters take the lock again.
  const std::uint32_t departures = domain.departures.load(std::memory_order_relaxed);
  if ((departures & 1) != 0) {
    domain.departures.store(departures + 1, std::memory_order_relaxed);
    os::wake(domain.departures);
  }
}

void dispose(Region& region) {
  Regions::remove(&region);
  region.cache->budget.refund(region.size());
  domain.budget.refund(region.size());
  class_of(region).pools[region.kept ? 1 : 0].give_back(&region);
}

void await_departure() {
  const std::uint32_t round = domain.departures.load(std::memory_order_relaxed) | 1;
  domain.departures.store(round, std::memory_order_relaxed);
  const Unlocked unlocked;
  os::wait(domain.departures, round);
}

void observe_registrar(unsigned kind, const Region& region, std::uint64_t nanoseconds) {
  if (!is_observed(kind)) [[likely]]
    return;
  memfeed_record record{};
  record.cache = region.cache;
  record.access = region.access;
  record.fate = kind == MEMFEED_RECORD_DEREGISTER ? region.fate : 0;
  record.hits = region.hits;
  record.nanoseconds = nanoseconds;
  record.bytes = domain.budget.bytes;
  record.max_bytes = domain.budget.limits.bytes.value;
  tell_observer(kind, region.pages, record);
}

}  // namespace memfeed
