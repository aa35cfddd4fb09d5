#include "interpose/hook.hpp"

#include "lib/level.hpp"
#include "lib/sources.hpp"

namespace memfeed {

constinit std::atomic<Address> trial_address{~Address{0}};
constinit std::atomic<unsigned> trial_sources{0};

namespace {

// The filter lags behind the ring and the reader, and a mapping that it lists may have been
// replaced by one that is not armed, or not by us. Acquire pairs with its writer, which moves the
// position last.
bool filter_is_current() {
  return (process.ring.gate() & gate_reading) == 0 &&
         process.ring.has_no_unmap_from(process.filter_position.load(std::memory_order_acquire));
}

// A call on armed pages waits for the reader thread. A hooked one tells of itself, so userfaultfd
// is taken off its range while it runs.
Range part_to_disarm(const Event& event) {
  if (!has_source(MEMFEED_SOURCE_USERFAULTFD)) return {};
  // mremap needs its source to be one mapping.
  if (event.cause == MEMFEED_CAUSE_MOVE)
    return process.filter.may_overlap(event.range, process.filter.version()) ? event.range
                                                                             : Range{};
  // Meanwhile an unhooked discard of the same pages would be seen late; level checked rules that
  // out.
  if (event.is(Event::vague) || (!event.may_unmap() && (process.ring.gate() & gate_checked) != 0))
    return {};
  // Arming it afterwards would split a mapping that was not armed before.
  if (!event.may_unmap() && !filter_is_current()) return {};
  if (event.cause == MEMFEED_CAUSE_UNMAP &&
      process.filter.place_of(event.range, process.filter.version()) == Filter::Place::in_gap)
    return event.range;
  const Range armed = process.filter.first_run(event.range, Filter::Kind::armed);
  // Disarming walks the pages, which for many takes longer than the wait.
  return event.may_unmap() || armed.size() <= std::size_t{2} << 20 ? armed : Range{};
}

}  // namespace

void Hook::observe(const Event& event) const {
  if (!is_observed(MEMFEED_RECORD_CHANGE) || event.range.empty()) return;
  memfeed_record record{};
  record.cause = event.cause;
  record.call = name_of_syscall(call_.number);
  tell_observer(MEMFEED_RECORD_CHANGE, event.range, record);
}

void Hook::publish_if_watched(const Event& event) const {
  if (event.range.empty()) return;
  // shmdt only detaches segments, so the watched memory above its address is safe.
  const Range asked =
      call_.number == SYS_shmdt ? Range{event.range.start, event.range.start + 1} : event.range;
  if (wants_everything() || process.filter.may_overlap(asked, process.filter.version()))
    process.ring.publish(event);
}

// The kernel rounds mremap's sizes up to the mapping's page size, which only the alignment hints
// at.
void Hook::publish_huge_tails() const {
  if (!may_remap_huge_pages(call_)) return;
  const Event source = syscalls::span(MEMFEED_CAUSE_MOVE, call_.arguments[0], call_.arguments[1]);
  publish_if_watched(syscalls::possible_huge_tail(source.range));
  publish_if_watched(syscalls::possible_huge_tail(threats_.events[1].range));
}

// Publishes before the call, since another thread may be given the address the moment it is free.
void Hook::announce() {
  if (starts_a_userfaultfd(call_)) yield_userfaultfd();
  observe(threats_.events[0]);
  if (!threats_.events[1].is(Event::vague)) observe(threats_.events[1]);

  for (int index = 0; index < 2; ++index) {
    Event event = threats_.events[index];
    if (event.range.empty()) continue;
    // Whoever arms it again after this, it stays armed. Running out of mappings stops half-way.
    if (const Range armed = part_to_disarm(event); !armed.empty()) {
      const bool is_ours =
          filter_is_current() && process.filter.first_run(armed, Filter::Kind::armed) == armed;
      const int error = is_ours ? sources::disarm(armed) : sources::disarm_if_ours(armed);
      if (error == 0 || error == -ENOMEM) disarmed_[index] = armed;
    }
    event.flags |= Event::before;
    publish_if_watched(event);
  }
  publish_huge_tails();
}

// Publishes after it too, since another thread may have registered the old pages in between.
void Hook::conclude() {
  // Before its first touch, after which it can no longer merge.
  if (has_source(MEMFEED_SOURCE_USERFAULTFD) && should_merge(process.filter.version()))
    sources::arm(mapped());

  for (int index = 0; index < 2; ++index) {
    Event event = threats_.events[index];
    const bool is_source = index == 0 && call_.number == SYS_mremap;
    if (succeeded_ && (index != 0 || !outcome_.keeps_first) &&
        (is_source || !event.is(Event::vague)))
      event.flags = Event::ends;

    // Pieces of a mapping merge again only if all are armed.
    Range armed = disarmed_[index];
    if (!armed.empty() && !event.is(Event::ends)) {
      const bool grew = is_source && event.is(Event::vague) && !outcome_.fresh.empty();
      if (grew && armed.end == outcome_.fresh.start) armed.end = outcome_.fresh.end;
      if (sources::arm(armed) != 0)
        process.ring.publish({armed, MEMFEED_CAUSE_UNKNOWN, Event::vague});
    }
    publish_if_watched(event);
  }
  publish_huge_tails();
  // If these addresses are watched, whatever was there went without a hook's knowledge.
  const Event fresh{outcome_.fresh, MEMFEED_CAUSE_MAP, Event::ends};
  observe(fresh);
  publish_if_watched(fresh);

  if (succeeded_) note_new_code(code_protected_by(call_), (call_.arguments[2] & PROT_WRITE) == 0);
}

}  // namespace memfeed
