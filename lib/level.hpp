// Starts and stops the sources for subscribers, and knows which changes they can see.
#pragma once

#include "lib/process.hpp"
#include "lib/settings.hpp"

namespace memfeed {

// The first subscriber starts the sources, and the last one stops them.
void subscribe(const Settings& settings);
void unsubscribe();

memfeed_status status();

// Relaxed: a step down is followed by an event that makes everything stale.
inline bool has_source(unsigned any_of) {
  return (process.sources.load(std::memory_order_relaxed) & any_of) != 0;
}
// The symbols alone miss libc's own calls.
inline bool sees_changes() { return has_source(MEMFEED_SOURCE_SITES | MEMFEED_SOURCE_USERFAULTFD); }

// Code that bypasses the hooks is about, so addresses may be reused ahead of their events.
void note_unhooked_unmap();

// A mapping takes one userfaultfd only, so ours makes way for the application's.
void yield_userfaultfd();

// For a caller that holds the coverage lock.
void retry_hooks_if_rewritten();
// Deals with an error from arming. True if it was no fault of the range's.
bool recover_userfaultfd(int error);

}  // namespace memfeed
