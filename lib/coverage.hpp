// Makes sure that changes to a range reach the ring: finds its mappings, checks their kind, arms
// them and enters them in the filter. The filter follows the ring like any subscriber.
#pragma once

#include "lib/level.hpp"

namespace memfeed {

int cover_slowly(Range pages);

// 0 if every later change of these pages will be published, up to the event that ends their
// mapping. -ENOTSUP if that cannot be promised; -EFAULT for a hole. Sets no message.
inline int cover(Range pages) {
  // Acquire pairs with the filter's writer, which moves its position after it has written.
  const bool current =
      process.filter_position.load(std::memory_order_acquire) == process.ring.head();
  if (current && !process.hooks_need_trial.load() &&
      process.filter.first_run(pages, Filter::Kind::verified) == pages)
    return 0;
  return cover_slowly(pages);
}

// Lets the filter drop the mappings that are gone.
void update_coverage();

}  // namespace memfeed
