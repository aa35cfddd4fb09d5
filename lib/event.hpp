#pragma once

#include <memfeed/feed.h>

#include "lib/range.hpp"

namespace memfeed {

struct Event {
  using Flag = std::uint8_t;
  static constexpr Flag before = 1;    // the call has not run yet; an event follows when it has
  static constexpr Flag ends = 2;      // the mapping that was here is gone
  static constexpr Flag unhooked = 4;  // from userfaultfd
  static constexpr Flag vague = 8;     // part of the range, or all of it, may not have changed

  Range range;  // whole pages
  std::uint8_t cause = 0;
  std::uint8_t flags = 0;

  [[nodiscard]] constexpr bool is(unsigned flag) const { return (flags & flag) != 0; }
  [[nodiscard]] constexpr bool may_unmap() const { return cause != MEMFEED_CAUSE_DISCARD; }
};

inline constexpr Event anything_changed{all_memory, MEMFEED_CAUSE_UNKNOWN, Event::vague};

}  // namespace memfeed
