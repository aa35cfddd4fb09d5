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

// Waits until the ring has every change whose call has returned.
void await_reader();

// Waits until it has every change that has happened. False if changes kept on coming.
// Below level checked it does not ask the kernel, unless told to.
bool await_unread_changes(bool always_ask = false);
inline bool await_events() {
  return (process.ring.gate() & (gate_reading | gate_checked)) == 0 || await_unread_changes();
}
// The same at any level, for a caller that holds the coverage lock.
void await_unread_changes_locked();

// The userfaultfd reader brackets its work with these.
void begin_reading();
void end_reading();

// Code that bypasses the hooks is about, so addresses may be reused ahead of their events.
void note_unhooked_unmap();

// A mapping takes one userfaultfd only, so ours makes way for the application's.
void yield_userfaultfd();

// For a caller that holds the coverage lock.
void retry_hooks_if_rewritten();
// Deals with an error from arming. True if it was no fault of the range's.
bool recover_userfaultfd(int error);

}  // namespace memfeed
