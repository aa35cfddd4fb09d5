// Acquire and release: the hit, and the ways out of it.
#include "cache/events.hpp"
#include "cache/eviction.hpp"
#include "cache/lifetime.hpp"
#include "cache/miss.hpp"
#include "lib/abi.hpp"
#include "lib/level.hpp"

namespace memfeed {
namespace {

// No event is unapplied, and no flag asks for more care. Acquire pairs with apply_new_events.
bool is_quiet() { return process.ring.gate() == domain.position.load(std::memory_order_acquire); }

// Between the store to a slot and the next look. Usually the compiler's order is enough, because
// the other side runs a barrier on this thread.
template <bool Fenced>
void order_store_before_load() {
  if (Fenced) os::full_fence();
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

// Names the region in the slot, and then looks whether it is still fit. If not, the caller has to
// empty the slot again.
template <bool Fenced>
bool try_hold(Slot& slot, Region& region, Range bytes, unsigned access) {
  slot.region.store(&region, std::memory_order_relaxed);
  order_store_before_load<Fenced>();
  // Acquire pairs with warm(). Once it is above zero the region cannot change under this hold.
  return bytes.end <= region.hit_end[access & 1].load(std::memory_order_acquire) &&
         bytes.start >= region.pages.start;
}

int hand_out(Slot& slot, Range bytes, Slot** out) {
  slot.start.store(bytes.start, std::memory_order_relaxed);
  slot.end.store(bytes.end, std::memory_order_relaxed);
  *out = &slot;
  return 0;
}

void count_hit(Holder& holder, const Cache& cache) {
  std::atomic<std::uint64_t>& hits = holder.hits[cache.id];
  hits.store(hits.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

[[gnu::noinline]] void finish_counted_release(Slot& slot) {
  if (!is_own_domain()) return;
  const Locked locked;
  Region* region = settle_slot(slot);
  if (region != nullptr && region->list == &region->cache->garbage) deregister(*region);
}

template <bool Fenced>
void empty_slot(Slot& slot) {
  // Release: whoever deregisters does so after this holder's last use.
  slot.region.store(nullptr, std::memory_order_release);
  order_store_before_load<Fenced>();
  if (slot.counted.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
    finish_counted_release(slot);
}

[[gnu::noinline]] void release_slowly(Slot& slot) {
  tell_thread_sanitizer();
  // An event from before the release may mean that the buffer was freed in flight.
  if (is_own_domain() && has_new_events()) {
    const Locked locked;
    apply_events();
  }
  if ((process.ring.gate() & gate_fenced) != 0) return empty_slot<true>(slot);
  empty_slot<false>(slot);
}

bool try_hit(const Cache::Top* tops, Slot& slot, const Request& request) {
  const Index::Map::Entry* top = tops[request.access].load(std::memory_order_acquire);
  Region* region = top != nullptr ? Index::Map::guess(top, request.bytes.start) : nullptr;
  // Most regions that do not fit show it before the slot is touched.
  if (region == nullptr || region->hit_end[0].load(std::memory_order_relaxed) < request.bytes.end)
    return false;
  const bool fenced = (process.ring.gate() & gate_fenced) != 0;
  if (fenced ? try_hold<true>(slot, *region, request.bytes, request.access)
             : try_hold<false>(slot, *region, request.bytes, request.access))
    return true;
  empty_slot<true>(slot);
  return false;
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
    collect(cache, cache.uses_reclaimer() ? 4 : INT_MAX);
    if (const int error = register_region(cache, request, purpose, region)) return error;
  }

  Slot* slot = find_free_slot();
  if (slot == nullptr) slot = make_free_slot();
  if (slot == nullptr) {
    file(*region);
    return fail(-ENOMEM, "%s: out of memory", request.call);
  }
  hold(*slot, *region);
  hand_out(*slot, request.bytes, out);
  if (is_hit) {
    ++region->hits;
    count_hit(*this_holder, cache);
  }
  if (is_hit || (region->state == Region::State::cold && was_evicted_lately(*region))) {
    warm(*region);
  } else {
    file(*region);
  }
  if (is_observed(MEMFEED_RECORD_ACQUIRE)) observe_acquire(*slot, *region, request);
  if (!is_hit) collect(cache, cache.uses_reclaimer() ? 4 : INT_MAX);  // what it replaced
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

  Slot* slot = find_free_slot();
  bool hit = slot != nullptr && try_hit(cache->kept_tops, *slot, request);
  const bool is_current = hit || await_events();
  if (!hit && is_current && slot != nullptr && !has_new_events())
    hit = try_hit(cache->cached_tops, *slot, request);
  if (hit) {
    tell_thread_sanitizer();
    count_hit(*this_holder, *cache);
    return hand_out(*slot, request.bytes, out);
  }
  return acquire_locked(*cache, request, is_current ? Purpose::cache : Purpose::once, true, out);
}

[[gnu::noinline]] int back_out(Cache* cache, const void* address, std::size_t length,
                               unsigned access, Slot** out) {
  empty_slot<false>(*this_holder->slot);
  return acquire_slowly(cache, address, length, access, out);
}

const Region& region_of(const Slot* slot) { return *slot->region.load(std::memory_order_relaxed); }

}  // namespace
}  // namespace memfeed

using namespace memfeed;

// A hit takes no lock, makes no system call, and writes only to its own thread's memory.
[[gnu::aligned(64)]] int memfeed_cache_acquire(memfeed_cache* cache, const void* address,
                                               size_t length, unsigned access,
                                               memfeed_region** out) {
  Holder* holder = this_holder;
  const Range bytes{reinterpret_cast<Address>(address),
                    reinterpret_cast<Address>(address) + length};
  if (holder == nullptr || cache == nullptr || out == nullptr || access > all_access ||
      bytes.empty() || !is_quiet()) [[unlikely]]
    return acquire_slowly(cache, address, length, access, out);

  // Acquire: these pair with the release that emptied the slot, and with show_to_hits.
  Slot& slot = *holder->slot;
  const Index::Map::Entry* top = cache->cached_tops[access].load(std::memory_order_acquire);
  if (slot.region.load(std::memory_order_acquire) != nullptr || top == nullptr) [[unlikely]]
    return acquire_slowly(cache, address, length, access, out);
  Region* region = Index::Map::guess(top, bytes.start);
  if (region == nullptr) [[unlikely]]
    return acquire_slowly(cache, address, length, access, out);

  if (!try_hold<false>(slot, *region, bytes, access)) [[unlikely]]
    return back_out(cache, address, length, access, out);
  count_hit(*holder, *cache);
  return hand_out(slot, bytes, out);
}

[[gnu::aligned(64)]] void memfeed_cache_release(memfeed_cache* /*cache*/, memfeed_region* region) {
  if (region == nullptr) [[unlikely]]
    return;
  if (!is_quiet()) [[unlikely]]
    return release_slowly(*region);
  empty_slot<false>(*region);
}

int memfeed_cache_acquire_once(memfeed_cache* cache, const void* address, size_t length,
                               unsigned access, memfeed_region** out) {
  constexpr const char* call = "memfeed_cache_acquire_once";
  Request request;
  if (const int error = check_out(call, out)) return error;
  if (const int error = make_request(call, cache, address, length, access, request)) return error;
  return acquire_locked(*cache, request, Purpose::once, false, out);
}

void* memfeed_region_key(const memfeed_region* region) {
  return region != nullptr ? region_of(region).key : nullptr;
}

void* memfeed_region_address(const memfeed_region* region) {
  return region != nullptr ? region_of(region).pages.pointer() : nullptr;
}

size_t memfeed_region_length(const memfeed_region* region) {
  return region != nullptr ? region_of(region).size() : 0;
}

unsigned memfeed_region_access(const memfeed_region* region) {
  return region != nullptr ? region_of(region).access : 0;
}
