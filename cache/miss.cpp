#include "cache/miss.hpp"

#include <cinttypes>

#include "cache/events.hpp"
#include "cache/eviction.hpp"
#include "cache/keep.hpp"
#include "cache/lifetime.hpp"
#include "cache/shortcuts.hpp"
#include "lib/abi.hpp"
#include "lib/coverage.hpp"

namespace memfeed {
namespace {

constexpr std::size_t merge_cap = std::size_t{32} << 20;
constexpr unsigned sliding = 3;

// What to ask the registrar for.
struct Plan {
  Range pages;
  unsigned access;
  unsigned slide = 0;
  std::uint64_t was_apart_at = UINT64_MAX;  // Index::insertions, if no region overlapped then
};

// Overlapping requests merge, so that a buffer that shifts about ends up in one region.
Plan merge_with_neighbours(const Cache& cache, const Request& request) {
  const Index& index = cache.classes[class_of(request.access)].cached;
  Plan plan{request.pages, request.access};
  // Before Linux 6.2 a read-only pin may get a shared page, which the next write replaces.
  if (domain.read_only_pins_may_move) plan.access |= MEMFEED_ACCESS_LOCAL_WRITE;
  if (index.first(request.pages) == nullptr) {
    plan.was_apart_at = index.insertions();
    return plan;
  }

  // Large neighbours on the heap share a page and nothing else.
  Range touched = request.pages;
  if (const Address page = os::page_size(); request.bytes.size() >= 16 * page)
    touched = {os::pages_of({0, request.bytes.start}).end, request.bytes.end & -page};

  const std::size_t cap = std::min<std::size_t>(merge_cap, cache.budget.limits.bytes.value / 4);
  for (const Region* other = index.first(touched); other != nullptr;
       other = index.first({other->indexed_end, touched.end})) {
    if (other->asked.overlaps(request.bytes))
      plan.slide = std::max(plan.slide, std::min(other->slide + 1U, sliding));
    // A window that slides would register all that it has passed, again and again.
    const std::size_t most = plan.slide == sliding ? std::min(cap, 2 * request.pages.size()) : cap;
    const Range both = plan.pages.hull(other->pages);
    if (both.size() > most && both != plan.pages && both != other->pages) continue;
    plan.pages = both;
    plan.access |= other->access;
  }
  return plan;
}

int explain_limit(const Cache& cache, const Request& request, const Limit& limit) {
  const bool of_bytes =
      &limit == &cache.budget.limits.bytes || &limit == &domain.budget.limits.bytes;
  return fail(-ENOMEM, "%s: %zu bytes do not fit the limit of %" PRIu64 " %s, set by %s%s; %s",
              request.call, request.pages.size(), limit.value, of_bytes ? "bytes" : "regions",
              limit.source,
              of_bytes && request.pages.size() > limit.value ? "" : ", as all else is held or kept",
              limit.remedy);
}

bool has_run_out(int error) { return error == -ENOMEM || error == -ENOSPC || error == -EAGAIN; }

int explain_refusal(const Request& request, int error, bool has_message) {
  const char* remedy = has_run_out(error) ? "; all else is held, so release some, or raise the "
                                            "memlock limit (ulimit -l)"
                                          : "";
  return fail(error, "%s: the registrar refused %zu bytes at %p: %s%s", request.call,
              request.pages.size(), request.pages.pointer(),
              has_message ? memfeed_last_error() : describe(error), remedy);
}

struct Attempt {
  int error = 0;
  bool is_covered = false;  // later changes of its pages will be seen, or are vouched against
  bool has_hole = false;
  bool has_message = false;  // the registrar has set one
};

class Registration {
 public:
  Registration(Cache& cache, const Request& request, Purpose purpose)
      : cache_(cache), request_(request), purpose_(purpose) {}

  int run(Region*& out) {
    Pool<Region>& pool =
        cache_.classes[class_of(request_.access)].pools[purpose_ == Purpose::keep ? 1 : 0];
    cache_.classes_in_use |= 1U << class_of(request_.access);
    const Plan exact{request_.pages, request_.access};
    Plan plan = purpose_ == Purpose::cache ? merge_with_neighbours(cache_, request_) : exact;

    // Evict twice as much each time: what the registrar lacks is unknown.
    for (std::size_t evictions = 1;;) {
      const bool is_exact = plan.pages == exact.pages && plan.access == exact.access;
      if (const Limit* limit = make_room(cache_, plan.pages.size())) {
        if (is_exact) return explain_lack_of_room(*limit);
        plan = exact;
        continue;
      }
      if (!pool.reserve()) return fail(-ENOMEM, "%s: out of memory", request_.call);
      const std::uint64_t regions_before = domain.budget.regions;
      Region& region = begin(*pool.take(), plan);
      const auto [error, is_covered, has_hole, has_message] = attempt(region);
      if (error == 0) {
        finish(region, plan, is_covered);
        out = &region;
        return 0;
      }
      dispose(region);
      if (has_hole) return fail_on_hole(request_.call, request_.bytes);
      std::size_t freed = 0;
      while (has_run_out(error) && freed < evictions && free_something(cache_)) ++freed;
      evictions += freed;
      // Room may have come free while the lock was not held.
      if (freed != 0 || (has_run_out(error) && domain.budget.regions < regions_before)) continue;
      if (is_exact) return explain_refusal(request_, error, has_message);
      plan = exact;
    }
  }

 private:
  int explain_lack_of_room(const Limit& limit) {
    if (purpose_ != Purpose::keep && os::has_hole(request_.pages))
      return fail_on_hole(request_.call, request_.bytes);
    return explain_limit(cache_, request_, limit);
  }

  // From here on, every event in its range dooms it.
  Region& begin(Region& region, const Plan& plan) {
    region.pages = plan.pages;
    region.key = nullptr;
    region.cache = &cache_;
    region.state = Region::State::pending;
    region.access = static_cast<std::uint8_t>(plan.access);
    region.fate = 0;
    region.slide = static_cast<std::uint8_t>(plan.slide);
    region.kept = purpose_ == Purpose::keep;
    region.asked = request_.bytes;
    region.next_enclosed = nullptr;
    region.hits = 0;
    cache_.budget.charge(region.size());
    domain.budget.charge(region.size());
    domain.pending.move_to_back(&region);
    return region;
  }

  // Watches first and registers second, so that no change falls between the two.
  Attempt attempt(Region& region) {
    const bool is_vouched = purpose_ == Purpose::keep || is_kept(cache_, request_.pages);
    const Range pages = region.pages;
    const unsigned access = region.access;
    Attempt result;
    const std::uint64_t nanoseconds = call_registrar(MEMFEED_RECORD_REGISTER, [&] {
      if (is_vouched && pages == request_.pages) {
        result.is_covered = true;
      } else {
        const int coverage = purpose_ == Purpose::cache && cache_.caches ? cover(pages) : -EFAULT;
        result.is_covered = coverage == 0;
        result.has_hole = coverage == -EFAULT && !is_vouched && os::has_hole(request_.pages);
        if (result.has_hole || (!result.is_covered && pages != request_.pages)) {
          result.error = -EFAULT;
          return;
        }
      }
      const unsigned messages = message_count();
      const int error = cache_.registrar.register_range(cache_.registrar.context, pages.pointer(),
                                                        pages.size(), access, &region.key);
      result.error = error > 0 ? -error : error;
      result.has_message = message_count() != messages;
    });
    if (result.error != 0) return result;
    ++cache_.counters.registrations;
    observe_registrar(MEMFEED_RECORD_REGISTER, region, nanoseconds);
    return result;
  }

  void finish(Region& region, const Plan& plan, bool is_covered) {
    if (purpose_ == Purpose::keep) return;
    apply_events();
    ++cache_.counters.misses;
    Index& index = class_of(region).cached;
    const bool may_move =
        domain.read_only_pins_may_move && (region.access & MEMFEED_ACCESS_LOCAL_WRITE) == 0;
    const bool may_overlap = plan.was_apart_at != index.insertions();
    // A change during the registration was concurrent with this acquire, so the key serves it.
    if (purpose_ == Purpose::once || !is_covered || region.fate != 0 || may_move ||
        !Index::Map::extent.contains(region.pages) || !make_way(index, region, may_overlap)) {
      ++cache_.counters.uncached;
      region.state = Region::State::dead;
      region.fate = MEMFEED_FATE_UNCACHED;
      return;
    }
    index.insert(&region, may_overlap);
    region.state = Region::State::cold;
  }

  static bool make_way(Index& index, const Region& region, bool may_overlap) {
    while (Region* other = may_overlap ? index.nested(region.pages) : nullptr)
      retire(*other, MEMFEED_FATE_MERGED);
    count_holds();
    return reserve_index(region);
  }

  Cache& cache_;
  const Request& request_;
  const Purpose purpose_;
};

}  // namespace

int make_request(const char* call, const Cache* cache, const void* address, std::size_t length,
                 unsigned access, Request& request) {
  if (const int error = check_cache(call, cache)) return error;
  if (const int error = check_range(call, address, length, request.bytes)) return error;
  if (access > all_access)
    return fail(-EINVAL, "%s: access %#x has bits that are no MEMFEED_ACCESS_ right", call, access);
  request.call = call;
  request.pages = os::pages_of(request.bytes);
  request.access = with_implied_rights(access);
  return 0;
}

int register_region(Cache& cache, const Request& request, Purpose purpose, Region*& out) {
  return Registration(cache, request, purpose).run(out);
}

}  // namespace memfeed
