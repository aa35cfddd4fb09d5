// Waits for the changes that userfaultfd knows of, and the ring does not have yet.
#pragma once

#include "lib/process.hpp"

namespace memfeed {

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

}  // namespace memfeed
