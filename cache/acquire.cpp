// Acquire and release: the hit, and the ways out of it.
#include "cache/events.hpp"
#include "cache/eviction.hpp"
#include "cache/lifetime.hpp"
#include "cache/miss.hpp"
#include "lib/abi.hpp"
#include "lib/unread.hpp"

namespace memfeed {
namespace {

// The views in <memfeed/hit.h> are ABI.
#define MEMFEED_SAME_PLACE(Ours, ours, Theirs, theirs) \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs))
MEMFEED_SAME_PLACE(Region, hit_end, memfeed_hit_region, hit_end);
MEMFEED_SAME_PLACE(Region, pages, memfeed_hit_region, start);
MEMFEED_SAME_PLACE(Region, key, memfeed_hit_region, key);
MEMFEED_SAME_PLACE(Slot, counted, memfeed_hit_slot, counted);
MEMFEED_SAME_PLACE(Slot, start, memfeed_hit_slot, start);
MEMFEED_SAME_PLACE(Slot, next, memfeed_hit_slot, next);
MEMFEED_SAME_PLACE(Slot, when_free, memfeed_hit_slot, when_free);
MEMFEED_SAME_PLACE(Slot, hits, memfeed_hit_slot, hits);
MEMFEED_SAME_PLACE(Cache, cached_shortcuts, memfeed_hit_cache, shortcuts[0]);
MEMFEED_SAME_PLACE(Cache, kept_shortcuts, memfeed_hit_cache, shortcuts[1]);
static_assert(unsigned{gate_applied} == MEMFEED_HIT_GATE_OPEN);

memfeed_hit_slot* view_of(Slot* slot) { return reinterpret_cast<memfeed_hit_slot*>(slot); }

int is_fenced() { return static_cast<int>(process.ring.gate() & gate_fenced); }

[[gnu::noinline]] void release_slowly(Slot* slot) {
  if (slot == nullptr) return;
  tell_thread_sanitizer();
  // An event from before the release may mean that the buffer was freed in flight.
  await_reader();
  if (has_new_events() && is_own_domain()) {
    const Locked locked;
    apply_events();
  }
  memfeed_hit_empty(view_of(slot), is_fenced());
}

// A hit that failed has emptied this thread's slot. The next look has to follow, as in a release.
// Returns whether the registrar may have run, after which this may be another thread.
bool finish_failed_hit(const Cache* cache) {
  memfeed_hit_order(0);
  Slot& slot = this_slot();
  if (slot.counted.load(std::memory_order_relaxed) == nullptr || slot.region() != nullptr)
    return false;
  memfeed_hit_finish_release_1(view_of(&slot), Slot::free_for(cache));
  return true;
}

// For when the gate, a full slot or a missing shortcut kept the hit from being tried.
bool try_hit(const Cache& cache, bool kept, const Request& request, Slot** out) {
  const RightsClass& rights = cache.classes[class_of(request.access)];
  // Acquire pairs with show_to_hits.
  if ((kept ? cache.kept_shortcuts : cache.cached_shortcuts)[request.access].load(
          std::memory_order_acquire) == nullptr ||
      !rights.find_shortcut(kept, request.bytes))
    return false;
  Slot* slot = find_free_slot(cache);
  if (slot == nullptr) return false;
  if (memfeed_hit_hold(view_of(slot), &cache, kept ? 1 : 0, request.bytes.start,
                       request.bytes.size(), request.access, is_fenced()) == 0) {
    memfeed_hit_empty(view_of(slot), is_fenced());
    return false;
  }
  tell_thread_sanitizer();
  *out = slot;
  return true;
}

Region* find(const Index& index, const Request& request) {
  Region* region = index.at(request.pages.start);
  return region != nullptr && region->serves(request.pages, request.access) ? region : nullptr;
}

void observe_acquire(const Slot& slot, const Region& region, const Request& request) {
  memfeed_record record{};
  record.cache = region.cache;
  record.access = request.access;
  record.hold = &slot;
  record.hits = region.hits;
  tell_observer(MEMFEED_RECORD_ACQUIRE, request.bytes, record);
}

// A miss does a little of the reclaimer's work, or all of it if there is none.
void collect_some(Cache& cache) { collect(cache, cache.uses_reclaimer() ? 4 : INT_MAX); }

// The registrar may use another cache on this thread, so a slot is chosen only when it is filled.
int acquire_locked(Cache& cache, const Request& request, Purpose purpose, bool may_reuse,
                   Slot** out) {
  const Locked locked;
  apply_events();
  const RightsClass& rights = cache.classes[class_of(request.access)];
  Region* region = may_reuse && cache.kept_regions != 0 ? find(rights.kept, request) : nullptr;
  if (region == nullptr && purpose == Purpose::cache) region = find(rights.cached, request);
  const bool is_hit = region != nullptr;
  if (!is_hit) {
    // The pages of stale regions may be what the registrar needs.
    collect_some(cache);
    if (const int error = register_region(cache, request, purpose, region)) return error;
  }

  Slot* slot = find_free_slot(cache);
  if (slot == nullptr) slot = make_free_slot(cache);
  if (slot == nullptr) {
    file(*region);
    return fail(-ENOMEM, "%s: out of memory", request.call);
  }
  hold(*slot, *region);
  // Relaxed, as in a hit.
  slot->start.store(request.bytes.start, std::memory_order_relaxed);
  slot->length.store(request.bytes.size(), std::memory_order_relaxed);
  *out = slot;
  if (is_hit) {
    ++region->hits;
    slot->hits.fetch_add(1, std::memory_order_relaxed);
  }
  if (is_hit || (region->state == Region::State::cold && was_evicted_lately(*region))) {
    warm(*region);
    // Among many regions the next hit's walk would miss the processor's caches. With few, buffers
    // that come and go would only spread over the table.
    if (cache.budget.regions > 1024) (void)rights.find_shortcut(region->kept, request.bytes);
  } else {
    file(*region);
  }
  if (is_observed(MEMFEED_RECORD_ACQUIRE)) observe_acquire(*slot, *region, request);
  if (!is_hit) collect_some(cache);  // what it replaced
  return 0;
}

int check_out(const char* call, Slot** out) {
  if (out == nullptr) return fail(-EINVAL, "%s: `out` is null", call);
  *out = nullptr;
  return 0;
}

[[gnu::noinline]] int acquire_slowly(Cache* cache, const void* address, std::size_t length,
                                     unsigned access, Slot** out) {
  constexpr const char* call = "memfeed_cache_acquire";
  Request request;
  if (const int error = check_out(call, out)) return error;
  if (const int error = make_request(call, cache, address, length, access, request)) return error;

  if (try_hit(*cache, true, request, out)) return 0;
  const bool is_current = await_events();
  if (is_current && !has_new_events() && try_hit(*cache, false, request, out)) return 0;
  return acquire_locked(*cache, request, is_current ? Purpose::cache : Purpose::once, true, out);
}

// The other hits that need no walk: in a slot that was not foreseen, or of a kept region.
[[gnu::noinline]] int acquire_otherwise(Cache* cache, const void* address, std::size_t length,
                                        unsigned access, Slot** out) {
  if (finish_failed_hit(cache)) return acquire_slowly(cache, address, length, access, out);
  const bool had_no_slot =
      cache != nullptr && !this_slot().is_free_for(cache) && find_free_slot(*cache) != nullptr;
  for (int kept = had_no_slot ? 0 : 1; kept < 2; ++kept) {
    if (memfeed_hit(cache, kept, address, length, access, out) != 0) return 0;
    if (finish_failed_hit(cache)) break;
  }
  return acquire_slowly(cache, address, length, access, out);
}

const Region& region_of(const Slot* slot) { return *slot->region(); }

}  // namespace
}  // namespace memfeed

using namespace memfeed;

[[gnu::aligned(64)]] int memfeed_cache_acquire(memfeed_cache* cache, const void* address,
                                               size_t length, unsigned access,
                                               memfeed_region** out) {
  if (memfeed_hit(cache, 0, address, length, access, out) != 0) [[likely]]
    return 0;
  return acquire_otherwise(cache, address, length, access, out);
}

[[gnu::aligned(64)]] void memfeed_cache_release(memfeed_cache* /*cache*/, memfeed_region* region) {
  if (memfeed_hit_release(region) == 0) [[unlikely]]
    release_slowly(region);
}

void memfeed_hit_finish_release_1(memfeed_hit_slot* slot, uintptr_t when_free) {
  if (!is_own_domain()) return;
  const Locked locked;
  Slot& ours = *reinterpret_cast<Slot*>(slot);
  const Region* counted = ours.counted.load(std::memory_order_relaxed);
  // The slot may be another cache's by now, or have come from a parent.
  if (counted == nullptr || ours.when_free != when_free ||
      counted->cache->generation != generation())
    return;
  Region* region = settle_slot(ours);
  if (region != nullptr && region->list == &region->cache->garbage) deregister(*region);
}

int memfeed_cache_acquire_once(memfeed_cache* cache, const void* address, size_t length,
                               unsigned access, memfeed_region** out) {
  constexpr const char* call = "memfeed_cache_acquire_once";
  Request request;
  if (const int error = check_out(call, out)) return error;
  if (const int error = make_request(call, cache, address, length, access, request)) return error;
  await_reader();  // or an earlier change would seem to have come during this hold
  return acquire_locked(*cache, request, Purpose::once, false, out);
}

void* memfeed_region_key(const memfeed_region* region) { return memfeed_hit_key(region); }

void* memfeed_region_address(const memfeed_region* region) {
  return region != nullptr ? region_of(region).pages.pointer() : nullptr;
}

size_t memfeed_region_length(const memfeed_region* region) {
  return region != nullptr ? region_of(region).size() : 0;
}

unsigned memfeed_region_access(const memfeed_region* region) {
  return region != nullptr ? region_of(region).access : 0;
}
