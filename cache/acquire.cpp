// Acquire and release: the hit, and the ways out of it.
#include "cache/events.hpp"
#include "cache/eviction.hpp"
#include "cache/lifetime.hpp"
#include "cache/miss.hpp"
#include "cache/shortcuts.hpp"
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
MEMFEED_SAME_PLACE(Slot, hits, memfeed_hit_slot, hits);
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

// A hit that failed may have emptied one of two slots. As in a release, a look has to follow.
void finish_failed_hit(const Cache* cache) {
  memfeed_hit_order(0);
  Lane& lane = this_lane(cache);
  for (Slot* slot : {&lane.first, lane.last_taken()}) {
    if (slot != nullptr && slot->counted.load(std::memory_order_relaxed) != nullptr &&
        slot->is_free())
      memfeed_hit_finish_release_1(view_of(slot));
  }
}

// For when the gate, a full slot or a missing shortcut kept the inline hit from succeeding.
bool try_hit(const Cache& cache, bool kept, const Request& request, Slot** out) {
  const RightsClass& rights = cache.classes[class_of(request.access)];
  const Index& index = kept ? rights.kept : rights.cached;
  const Address block = index.guess_block(request.bytes.start);
  const Region* region = Index::Map::guess_in(block, request.bytes.start);
  // Relaxed: a hint.
  if (region == nullptr || region->hit_end[0].load(std::memory_order_relaxed) < request.bytes.end)
    return false;
  Slot* slot = find_free_slot(cache);
  if (slot == nullptr) return false;
  if (memfeed_hit_hold(view_of(slot), reinterpret_cast<Address>(region), request.bytes.start,
                       request.bytes.size(), request.access, is_fenced()) == 0) {
    memfeed_hit_empty(view_of(slot), is_fenced());
    return false;
  }
  // A kept and a cached region may want the same shortcut, and taking turns would slow both. So the
  // kept one displaces at one hit in 64, chosen so that no period of the program's matches.
  const bool displaces =
      !kept || slot->hits.load(std::memory_order_relaxed) * 0x9e3779b97f4a7c15 >> 58 == 0;
  set_shortcut(cache, request.bytes.start, request.access, block, displaces);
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

  Slot* slot = make_free_slot(cache);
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
    if (cache.budget.regions > 1024 && !region->kept)
      set_shortcut(cache, request.bytes.start, request.access,
                   rights.cached.guess_block(request.bytes.start), true);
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

const Region& region_of(const Slot* slot) { return *slot->region(); }

}  // namespace
}  // namespace memfeed

using namespace memfeed;

[[gnu::noinline]] int memfeed_hit_finish_acquire_1(memfeed_cache* cache, const void* address,
                                                   std::size_t length, unsigned access,
                                                   memfeed_region** out) {
  constexpr const char* call = "memfeed_cache_acquire";
  finish_failed_hit(cache);
  Request request;
  if (const int error = check_out(call, out)) return error;
  if (const int error = make_request(call, cache, address, length, access, request)) return error;

  if (try_hit(*cache, true, request, out)) return 0;
  const bool is_current = await_events();
  if (is_current && !has_new_events() && try_hit(*cache, false, request, out)) return 0;
  return acquire_locked(*cache, request, is_current ? Purpose::cache : Purpose::once, true, out);
}

[[gnu::aligned(64)]] int memfeed_cache_acquire(memfeed_cache* cache, const void* address,
                                               size_t length, unsigned access,
                                               memfeed_region** out) {
  if (memfeed_hit(cache, address, length, access, out) != 0) [[likely]]
    return 0;
  return memfeed_hit_finish_acquire_1(cache, address, length, access, out);
}

[[gnu::aligned(64)]] void memfeed_cache_release(memfeed_cache* /*cache*/, memfeed_region* region) {
  if (memfeed_hit_release(region) == 0) [[unlikely]]
    release_slowly(region);
}

void memfeed_hit_finish_release_1(memfeed_hit_slot* slot) {
  if (!is_own_domain()) return;
  const Locked locked;
  Slot& ours = *reinterpret_cast<Slot*>(slot);
  const Region* counted = ours.counted.load(std::memory_order_relaxed);
  // The slot may have come from a parent.
  if (counted == nullptr || counted->cache->generation != generation()) return;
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
