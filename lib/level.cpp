#include "lib/level.hpp"

#include <sched.h>

#include <cstdio>

#include "lib/abi.hpp"
#include "lib/mappings.hpp"
#include "lib/sources.hpp"

namespace memfeed {
namespace {

// Under the coverage lock, and set afresh by the first subscriber.
Settings settings;
sources::Trial hooks, userfaultfd;

constexpr const char* application_has_userfaultfd = "another userfaultfd is in use in the process";

bool needs_checks() {
  return userfaultfd.working != 0 &&
         (settings.strict != 0 ||  //
          (hooks.working & MEMFEED_SOURCE_SITES) == 0 || process.saw_unhooked_unmap.load());
}

void publish_level() {
  process.sources.store(hooks.working | userfaultfd.working, std::memory_order_relaxed);
  if (!needs_checks()) process.ring.lower(gate_checked);
  // Asked again, since note_unhooked_unmap takes no lock.
  if (needs_checks()) process.ring.raise(gate_checked);
}

template <class Visit>
void for_each_armed(Visit visit) {
  for (Filter::Entry entry = process.filter.next(0); entry.kind != Filter::Kind::none;
       entry = process.filter.next(entry.range.end)) {
    if (entry.kind != Filter::Kind::foreign) visit(entry.range);
  }
}

void stop_userfaultfd(const char* why) {
  if (userfaultfd.working == 0) return;
  // Closing disarms everything, unless a child that has not yet run exec shares the descriptor.
  // Our own pages, which a stale entry may cover, are armed again by the stop.
  if (process.userfaultfd.is_still_ours()) for_each_armed(sources::disarm);
  sources::stop_userfaultfd();
  userfaultfd = {0, why};
}

void change_level() {
  process.history_start = process.history.head();  // the hooks may have missed calls
  publish_level();
  process.ring.publish(anything_changed);
}

// The thread behind a change may be waiting for a core, so yielding is not enough. It gives up
// after a tenth of a second, since changes may overlap for ever.
int poll_for_unread_changes() {
  constexpr int yields = 50, naps = 1000;
  int answer = sources::ask_for_unread_change();
  for (int tries = 0; answer == -EAGAIN && tries < yields + naps; ++tries) {
    if (tries < yields) {
      sched_yield();
    } else {
      os::nap(50'000);
    }
    answer = sources::ask_for_unread_change();
  }
  return answer;
}

}  // namespace

void subscribe(const Settings& wanted) {
  const Lock lock(process.coverage);
  if (process.subscribers++ != 0) return;
  settings = wanted;
  process.saw_unhooked_unmap = false;
  process.hooks_need_trial = false;
  process.filter_position.store(process.ring.head(), std::memory_order_release);
  if (open_mappings()) {
    hooks = sources::start_hooks(static_cast<unsigned>(settings.sources));
    userfaultfd = (settings.sources & MEMFEED_SOURCE_USERFAULTFD) != 0
                      ? sources::start_userfaultfd()
                      : sources::Trial{0, "MEMFEED_SOURCES leaves out userfaultfd"};
  } else {
    hooks = {0, "/proc/self/maps cannot be read"};
    userfaultfd = {0, "the kind of a mapping is unknown without it"};
  }
  publish_level();
  process.records_mappings.store(mappings_are_slow() && has_source(MEMFEED_SOURCE_SITES));
  process.history_start = process.history.head();
}

void unsubscribe() {
  const Lock lock(process.coverage);
  if (--process.subscribers != 0) return;
  stop_userfaultfd("");
  hooks = {};
  process.records_mappings.store(false);
  publish_level();
  process.filter.set(all_memory, Filter::Kind::none);
  close_mappings();
}

memfeed_status status() {
  prepare_process();
  const Lock lock(process.coverage);
  memfeed_status now{};
  const auto because = [&](unsigned level, const char* reason, const char* more = nullptr) {
    now.level = level;
    now.sources = process.sources.load(std::memory_order_relaxed);
    std::snprintf(now.reason, sizeof now.reason, more != nullptr ? "%s, and %s" : "%s", reason,
                  more);
    return now;
  };
  if (process.subscribers == 0) return because(MEMFEED_LEVEL_OFF, "no feed or cache is watching");
  retry_hooks_if_rewritten();
  const bool has_sites = (hooks.working & MEMFEED_SOURCE_SITES) != 0;
  if (userfaultfd.working == 0) {
    return has_sites ? because(MEMFEED_LEVEL_HOOKS, userfaultfd.why_not)
                     : because(MEMFEED_LEVEL_OFF, hooks.why_not, userfaultfd.why_not);
  }
  if (!needs_checks()) return because(MEMFEED_LEVEL_FULL, "syscall sites and userfaultfd work");
  return because(MEMFEED_LEVEL_CHECKED, !has_sites             ? hooks.why_not
                                        : settings.strict != 0 ? "MEMFEED_STRICT is on"
                                                               : "an unmap bypassed every hook");
}

void await_reader() {
  // Sequentially consistent, as is end_reading: it sees the waiter's bit, or we see the flag down.
  const std::uint32_t round = process.reading_round.load() | 1;
  while ((process.ring.gate() & gate_reading) != 0) {
    // A later round is about events that came after this call began.
    if ((process.reading_round.fetch_or(1) | 1) != round) return;
    if ((process.ring.gate() & gate_reading) != 0) os::wait(process.reading_round, round);
  }
}

bool await_unread_changes(bool always_ask) {
  const bool asks = always_ask ? has_source(MEMFEED_SOURCE_USERFAULTFD)
                               : (process.ring.gate() & gate_checked) != 0;
  int answer = asks ? poll_for_unread_changes() : 0;
  if (answer != 0 && answer != -EAGAIN) {
    const Lock lock(process.coverage);
    if (recover_userfaultfd(answer) || userfaultfd.working == 0) answer = 0;
  }
  await_reader();
  return answer == 0;
}

void await_unread_changes_locked() {
  if (userfaultfd.working != 0) poll_for_unread_changes();
  await_reader();
}

void begin_reading() { process.ring.raise(gate_reading); }

void end_reading() {
  process.ring.lower(gate_reading);
  const std::uint32_t next = (process.reading_round.load() | 1) + 1;
  if ((process.reading_round.exchange(next) & 1) != 0) os::wake(process.reading_round);
}

void note_unhooked_unmap() {
  if (has_source(MEMFEED_SOURCE_USERFAULTFD) && !process.saw_unhooked_unmap.exchange(true))
    process.ring.raise(gate_checked);
}

void yield_userfaultfd() {
  if (!has_source(MEMFEED_SOURCE_USERFAULTFD)) return;
  const Lock lock(process.coverage);
  stop_userfaultfd(application_has_userfaultfd);
  change_level();
}

void retry_hooks_if_rewritten() {
  // Sequentially consistent with the hook that sets it and then publishes.
  if (!process.hooks_need_trial.load() || !process.hooks_need_trial.exchange(false)) return;
  hooks = sources::start_hooks(static_cast<unsigned>(settings.sources));
  change_level();
}

bool recover_userfaultfd(int error) {
  if (userfaultfd.working == 0) return false;
  if (!process.userfaultfd.is_still_ours()) {
    stop_userfaultfd("");
    userfaultfd = sources::start_userfaultfd();
    for_each_armed(sources::arm);  // feeds go on watching
  } else if (error == -EBUSY) {
    stop_userfaultfd(application_has_userfaultfd);
  } else if (const int answer = sources::ask_for_unread_change();
             (answer != 0 && answer != -EAGAIN) || !sources::may_still_arm()) {
    stop_userfaultfd("userfaultfd has been denied since the start");
  } else {
    return false;
  }
  change_level();
  return true;
}

}  // namespace memfeed

int memfeed_get_status(memfeed_status* status) {
  return memfeed::write_sized("MEMFEED_STATUS_INIT", memfeed::status(), status);
}

int memfeed_observe(memfeed_observer function, unsigned kinds) {
  using namespace memfeed;
  if (function == nullptr || kinds == 0 || kinds >= MEMFEED_RECORD_INVALIDATE * 2)
    return fail(-EINVAL, "memfeed_observe: pass a function and a set of MEMFEED_RECORD_ kinds");
  Settings wanted{};
  if (const int error = read_settings(wanted)) return error;
  prepare_process();
  const Lock lock(process.coverage);
  if (observer != nullptr) return fail(-EBUSY, "memfeed_observe: the process has an observer");
  const sources::Trial trial = sources::start_hooks(static_cast<unsigned>(wanted.sources));
  observer = function;
  observed_kinds.store(kinds, std::memory_order_release);
  return static_cast<int>(trial.working);
}
