#include "lib/level.hpp"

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
  if (process.userfaultfd.is_still_ours()) for_each_armed(sources::disarm_if_ours);
  sources::stop_userfaultfd();
  userfaultfd = {0, why};
}

void change_level() {
  process.history_start = process.history.head();  // the hooks may have missed calls
  publish_level();
  process.ring.publish(anything_changed);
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
