#include "cache/events.hpp"

#include "cache/lifetime.hpp"
#include "lib/level.hpp"

namespace memfeed {
namespace {

void observe(unsigned kind, const Event& event, const Cache* cache, const Slot* hold = nullptr) {
  if (!is_observed(kind)) return;
  memfeed_record record{};
  record.cause = event.cause;
  record.cache = cache;
  record.hold = hold;
  tell_observer(kind, event.range, record);
}

// The event after a call may come late, when the address is someone else's; so only the one before
// it counts, except that nobody knows beforehand whether mremap will move.
bool proves_a_change(const Event& event) {
  return !event.is(Event::vague) &&
         (event.is(Event::before | Event::unhooked) || event.cause == MEMFEED_CAUSE_MOVE);
}

void find_freed_in_flight(const Event& event) {
  count_holds();
  const Region* region = domain.in_flight.front();
  while (region != nullptr && !region->pages.overlaps(event.range)) region = region->next;
  if (region == nullptr) return;

  for (Cache* cache = domain.caches; cache != nullptr; cache = cache->next) {
    for_each_slot(cache->lanes, [&](Slot& slot) {
      const Region* counted = slot.counted.load(std::memory_order_relaxed);
      if (counted == nullptr || counted->list != &domain.in_flight || counted != slot.region())
        return;
      const Address start = slot.start.load(std::memory_order_relaxed);
      Address length = slot.length.load(std::memory_order_relaxed);
      if (length == 0 || !event.range.overlaps({start, start + length})) return;
      // Once is enough. The slot may have gone on to another hold.
      slot.length.compare_exchange_strong(length, 0, std::memory_order_relaxed);
      ++cache->counters.freed_in_flight;
      observe(MEMFEED_RECORD_FREED_IN_FLIGHT, event, cache, &slot);
    });
  }
}

void apply(const Event& event) {
  bool found_regions = false;
  for (Cache* cache = domain.caches; cache != nullptr; cache = cache->next) {
    retire_all(*cache, event.range, MEMFEED_FATE_STALE, [&](const Region& /*region*/) {
      if (!found_regions && event.is(Event::unhooked))
        observe(MEMFEED_RECORD_UNHOOKED, event, cache);
      found_regions = true;
      ++cache->counters.invalidations;
      observe(MEMFEED_RECORD_INVALIDATE, event, cache);
    });
  }
  // Had a hook announced this, it would have found nothing.
  if (found_regions && event.is(Event::unhooked) && event.may_unmap()) note_unhooked_unmap();
  if (proves_a_change(event)) find_freed_in_flight(event);
}

}  // namespace

void apply_new_events() {
  domain.position = process.ring.read(domain.position, apply);
  count_holds();
  process.ring.mark_applied(domain.position);
}

}  // namespace memfeed
