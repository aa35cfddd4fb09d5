// The one tracer that a process may have.
#pragma once

#include <memfeed/observe.h>

#include <atomic>

#include "lib/range.hpp"

namespace memfeed {

// The observer outlives a fork. It is set once, before its kinds: acquire pairs with that.
extern memfeed_observer observer;
extern std::atomic<unsigned> observed_kinds;
inline bool is_observed(unsigned kind) {
  return (observed_kinds.load(std::memory_order_acquire) & kind) != 0;
}
// Keeps errno.
void tell_observer(unsigned kind, Range range, memfeed_record details);

}  // namespace memfeed
