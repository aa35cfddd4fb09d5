#include "lib/coverage.hpp"

#include <utility>

#include "lib/mappings.hpp"
#include "lib/sources.hpp"

namespace memfeed {
namespace {

using Kind = Filter::Kind;

// An armed mapping does not merge with new neighbours, so each one may count against
// vm.max_map_count, which is 65,530 by default. Half of that stays with the program.
constexpr std::size_t most_mappings = 32'000;

// Under the coverage lock.
bool lost_events = false;
unsigned foreign_answers = 0;

void follow_ring() {
  retry_hooks_if_rewritten();
  const Position next = process.ring.read(process.filter_position.load(std::memory_order_relaxed),
                                          [](const Event& event) {
                                            if (event.is(Event::ends)) {
                                              process.filter.set(event.range, Kind::none);
                                            } else if (event.may_unmap()) {
                                              process.filter.unverify(event.range);
                                              lost_events |= event.cause == MEMFEED_CAUSE_UNKNOWN;
                                            }
                                          });
  process.filter_position.store(next, std::memory_order_release);
}

bool has_room_for(Range range) {
  if (process.filter.size() < most_mappings) return true;
  // Mappings whose last event was lost would stay for ever.
  if (std::exchange(lost_events, false)) {
    for (Filter::Entry entry = process.filter.next(0); entry.kind != Kind::none;
         entry = process.filter.next(entry.range.end)) {
      if (!os::has_hole(entry.range)) continue;
      process.ring.publish({entry.range, MEMFEED_CAUSE_UNKNOWN, Event::ends | Event::vague});
      follow_ring();
    }
  }
  return process.filter.size() < most_mappings ||
         process.filter.next(range.start).range.overlaps(range);
}

// Heaps grow at their end. Growth beside an armed mapping is a new mapping that can never merge
// with it, so see to it that a heap's growth has a neighbour of its own kind.
Range part_to_arm(Range mapping, Range wanted) {
  const Address last_page = mapping.end - os::page_size();
  const auto program_break = static_cast<Address>(os::call(SYS_brk, 0));
  if (os::pages_of({0, program_break}).end == mapping.end)
    return {mapping.start, wanted.end <= last_page ? last_page : mapping.end};

  // glibc's other heaps grow into the rest of an aligned 64 MiB reservation.
  constexpr Address heap_size = Address{64} << 20;
  const Address heap_end = mapping.widened_to(heap_size).end;
  if (mapping.start % heap_size != 0 || mapping.end == heap_end) return mapping;
  const std::optional<Mapping> rest = mapping_at(mapping.end);
  const bool is_reserve = rest && rest->anonymous && !rest->readable && rest->range.end == heap_end;
  return {mapping.start, is_reserve ? heap_end : mapping.end};
}

enum class Outcome { covered, refused, try_again };

// Covers the mapping at the start of `wanted`.
Outcome adopt(Range wanted) {
  std::optional<Mapping> mapping = mapping_at(wanted.start);
  if (!mapping || !has_room_for(mapping->range)) return Outcome::refused;
  if (!mapping->is_watchable()) {
    // Only hooks would tell that it is gone. Reservations become readable with no event at all.
    if (mappings_are_slow() && !mapping->anonymous && has_source(MEMFEED_SOURCE_SITES))
      process.filter.set(mapping->range, Kind::foreign);
    return Outcome::refused;
  }

  const bool arms = has_source(MEMFEED_SOURCE_USERFAULTFD);
  const Range entered = arms ? part_to_arm(mapping->range, wanted) : mapping->range;
  if (!process.filter.set(entered, Kind::unverified)) return Outcome::refused;
  // Pairs with the fence after a hooked call: the hook sees the entry, or we see the call's effect.
  os::full_fence();
  if (const int error = arms ? sources::arm(entered) : 0) {
    if (recover_userfaultfd(error)) return Outcome::try_again;
    // A neighbour's thread may have put something else in the range.
    const std::optional<Mapping> now = mapping_at(wanted.start);
    return now && now->range != mapping->range ? Outcome::try_again : Outcome::refused;
  }
  // An earlier unmap of these addresses must not be taken for one that bypassed the hooks.
  await_unread_changes_locked();

  // Only the wanted pages are sure to have stayed since the first look.
  Range verified = entered.clip(mapping->range);
  if (!wanted.contains(verified)) {
    mapping = mapping_at(wanted.start);
    if (!mapping || !mapping->is_watchable()) return Outcome::refused;
    verified = verified.clip(mapping->range);
  }
  return process.filter.set(verified, Kind::verified) ? Outcome::covered : Outcome::refused;
}

bool cover_locked(Range pages) {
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
    if (outcome == Outcome::refused || (outcome == Outcome::try_again && ++retries > 3))
      return false;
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
