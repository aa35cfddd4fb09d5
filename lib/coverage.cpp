#include "lib/coverage.hpp"

#include "lib/mappings.hpp"
#include "lib/sources.hpp"
#include "lib/unread.hpp"

namespace memfeed {
namespace {

using Kind = Filter::Kind;

// Under the coverage lock.
unsigned foreign_answers = 0;
std::uint64_t version_when_tidied = 0;
std::int64_t allowance =
    0;  // mappings to arm if above 0, and else to refuse, before counting again

// malloc trims an arena's top by megabytes, and each trim would wait for the reader. It never
// remaps one, so the arena may be split; within what has been opened, the pieces can merge again.
void disarm_top_of_arena(Address trimmed) {
  const auto [top, kind] = process.filter.next(trimmed);
  if (kind != Kind::arena_top || top.start > trimmed || !has_source(MEMFEED_SOURCE_USERFAULTFD))
    return;
  // The arena may have been replaced, and that event lost.
  const std::optional<Mapping> mapping = mapping_at(top.start);
  const bool is_disarmed = mapping && mapping->is_watchable() && is_end_of_arena(top.end) &&
                           sources::disarm_if_ours(top) == 0;
  process.filter.set(top, is_disarmed ? Kind::none : Kind::unverified);
}

void follow_ring() {
  Address trimmed[8];  // any more come again
  std::size_t trims = 0;
  const auto follow = [&](const Event& event) {
    if (event.is(Event::ends)) {
      process.filter.set(event.range, Kind::none);
    } else if (event.may_unmap()) {
      process.filter.unverify(event.range);
    } else if (event.is(Event::unhooked) && trims < std::size(trimmed) &&
               process.filter.next(event.range.end - 1).kind == Kind::arena_top) {
      trimmed[trims++] = event.range.end - 1;
    }
  };
  const Position next =
      process.ring.read(process.filter_position.load(std::memory_order_relaxed), follow);
  while (trims != 0) disarm_top_of_arena(trimmed[--trims]);
  process.filter_position.store(next, std::memory_order_release);
}

// Drops the entries whose last event was lost, and joins those whose mappings have merged.
void tidy_filter() {
  for (Filter::Entry entry; (entry = process.filter.next(entry.range.end)).kind != Kind::none;) {
    if (os::has_hole(entry.range)) {
      process.ring.publish({entry.range, MEMFEED_CAUSE_UNKNOWN, Event::ends | Event::vague});
      follow_ring();
    } else if (const auto mapping =
                   mappings_are_slow() ? std::nullopt : mapping_at(entry.range.start);
               mapping && process.filter.next(entry.range.end).range.overlaps(mapping->range)) {
      entry.range = entry.range.hull(mapping->range);
      process.filter.set(entry.range, Kind::unverified);
    }
  }
  version_when_tidied = process.filter.version();
}

bool has_room() {
  const std::size_t size = process.filter.size();
  if (size < 4096) return true;
  if (size > Filter::capacity - 1024) {
    if (process.filter.version() - version_when_tidied > Filter::capacity / 4) tidy_filter();
    return process.filter.size() <= Filter::capacity - 1024;
  }
  // An armed mapping does not merge with new neighbours, so it may take two of vm.max_map_count.
  // The program must never run out for our sake.
  if (!has_source(MEMFEED_SOURCE_USERFAULTFD)) return true;
  if (allowance == 0) {
    const std::int64_t spare = mappings_to_spare() - 16'384;
    allowance = spare > 1024 ? std::min<std::int64_t>(spare / 2, 8192) : -8192;
  }
  const bool allowed = allowance > 0;
  allowance += allowed ? -1 : 1;
  return allowed;
}

// Memory grows at its end. Growth beside an armed mapping is a new mapping that can never merge
// with it, so see to it that growth has a neighbour of its own kind.
Range part_to_arm(const Mapping& mapping, Range wanted) {
  const auto [start, end] = mapping.range;
  if (mapping.heap && os::pages_of({0, static_cast<Address>(os::call(SYS_brk, 0))}).end == end)
    return {start, wanted.end < end ? end - os::page_size() : end};
  return {start, end_with_reservation(mapping)};  // other heaps grow into one
}

// The ordinary memory around an address, if the hooks have lately seen it mapped.
Range recently_mapped(Address address) {
  Range found;
  const Position head = process.history.head();
  const Position length = std::min(head - process.history_start, 192 * process.history.step);
  process.history.read(head - length, [&](const Event& event) {
    if (event.range.contains({address, address + 1})) {
      found = event.is(Event::vague) ? Range{} : event.range;
    } else if (event.range.overlaps(found)) {
      found = found.clip(event.range.start > address ? Range{0, event.range.start}
                                                     : Range{event.range.end, top_of_memory});
    }
  });
  return found;
}

// From here on, hooks and userfaultfd tell of the range. Returns the error from arming.
int enter(Range range) {
  if (!process.filter.set(range, Kind::unverified)) return -ENOMEM;
  // Pairs with the fence after a hooked call: the hook sees the entry, or we see the call's effect.
  os::full_fence();
  if (!has_source(MEMFEED_SOURCE_USERFAULTFD)) return 0;
  const int error = sources::arm(range);
  // An earlier unmap of these addresses must not be taken for one that bypassed the hooks.
  await_unread_changes_locked();
  return error;
}

// Saves reading /proc/self/maps for the buffers that come and go.
bool adopt_from_history(Address address) {
  const Range mapped = process.records_mappings.load() ? recently_mapped(address) : Range{};
  if (mapped.empty() || !has_room() || enter(mapped) != 0) return false;
  const Range known = mapped.clip(recently_mapped(address));
  return !known.empty() &&
         (!has_source(MEMFEED_SOURCE_USERFAULTFD) || sources::is_one_anonymous_mapping(known)) &&
         process.filter.set(known, Kind::verified);
}

// With the verified entries that touch it, whose mappings it may merge with.
Range with_neighbours(Range range) {
  for (const Address beside : {range.start - 1, range.end}) {
    const Filter::Entry entry = process.filter.next(beside);
    if (entry.kind == Kind::verified && entry.range.start <= beside)
      range = range.hull(entry.range);
  }
  return range;
}

// If `entered` ends an arena: that part of its end in which nobody watches, nor wants to.
Range top_of_arena(Range entered, const Mapping& mapping, Range wanted) {
  Range top{mapping.range.end, entered.end};
  const Filter::Entry last = process.filter.next(top.end - 1);
  const bool is_known = last.kind == Kind::arena_top && last.range.end == top.end;
  if (top.empty() || !(is_known || is_end_of_arena(top.end))) return {};
  // The next miss in the top has to ask the kernel again.
  if (!mappings_are_slow())
    top.start = std::min(top.start, wanted.widened_to(Address{64} << 10).end);
  top.start = std::max(top.start, top.end - arena_size);  // it may have merged with a neighbour
  // Watches outlast an mprotect, after which their pages look reserved.
  for (Filter::Entry entry;
       (entry = process.filter.next(std::max(entry.range.end, top.start))).range.overlaps(top);)
    if (entry.kind != Kind::arena_top) top.start = entry.range.end;
  return top;
}

// Only hooks would tell that it is gone.
void remember_as_foreign(Range range) {
  if (mappings_are_slow() && has_source(MEMFEED_SOURCE_SITES) && !range.empty() &&
      process.filter.size() < Filter::capacity / 2)
    process.filter.set(range, Kind::foreign);
}

enum class Outcome { covered, refused, try_again };

// Covers the mapping at the start of `wanted`.
Outcome adopt(Range wanted) {
  if (adopt_from_history(wanted.start)) return Outcome::covered;
  std::optional<Mapping> mapping = mapping_at(wanted.start);
  if (!mapping) return Outcome::refused;
  if (!mapping->is_watchable()) {
    // Reservations become readable with no event at all.
    if (!mapping->anonymous) remember_as_foreign(mapping->range);
    return Outcome::refused;
  }
  if (!process.filter.next(mapping->range.start).range.overlaps(mapping->range) && !has_room())
    return Outcome::refused;

  const Range entered =
      has_source(MEMFEED_SOURCE_USERFAULTFD) ? part_to_arm(*mapping, wanted) : mapping->range;
  const Range top = top_of_arena(entered, *mapping, wanted);
  if (const int error = enter(entered)) {
    if (recover_userfaultfd(error)) return Outcome::try_again;
    // A neighbour's thread may have put something else in the range.
    return error == -EINVAL || error == -EPERM ? Outcome::try_again : Outcome::refused;
  }

  if (const Range reserved{mapping->range.end, entered.end}; !reserved.empty())
    process.filter.set(reserved, Kind::armed);
  if (!top.empty()) process.filter.set(top, Kind::arena_top);

  // Only the wanted pages are sure to have stayed since the first look.
  Range verified = entered.clip(mapping->range);
  if (!top.empty()) verified.end = std::min(verified.end, top.start);
  if (!mappings_are_slow()) verified = with_neighbours(verified);
  if (!wanted.contains(verified)) {
    mapping = mapping_at(wanted.start);
    if (!mapping || !mapping->is_watchable()) return Outcome::refused;
    verified = verified.clip(mapping->range);
  }
  return process.filter.set(verified, Kind::verified) ? Outcome::covered : Outcome::refused;
}

bool cover_locked(Range pages) {
  retry_hooks_if_rewritten();
  follow_ring();
  for (int retries = 0; !pages.empty() && sees_changes();) {
    const Filter::Entry entry = process.filter.next(pages.start);
    const Kind kind = entry.range.start <= pages.start ? entry.kind : Kind::none;
    if (kind == Kind::verified) {
      pages.start = entry.range.end;
      continue;
    }
    // Ask again now and then, in case it was replaced by a call that bypassed the hooks.
    if (kind == Kind::foreign && ++foreign_answers % 64 != 0) return false;
    const Outcome outcome = adopt(pages);
    if (outcome == Outcome::refused) return false;
    if (outcome == Outcome::try_again && ++retries > 3) {
      remember_as_foreign(process.filter.next(pages.start).range);  // huge pages, before 5.19
      return false;
    }
  }
  return sees_changes();
}

}  // namespace

int cover_slowly(Range pages) {
  if (const Lock lock(process.coverage); cover_locked(pages)) return 0;
  return os::has_hole(pages) ? -EFAULT : -ENOTSUP;
}

void update_coverage() {
  if (process.filter_position.load(std::memory_order_relaxed) == process.ring.head()) return;
  const Lock lock(process.coverage);
  if (process.subscribers != 0) follow_ring();
}

}  // namespace memfeed
