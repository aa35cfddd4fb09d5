// What the feed needs from the sources of events. interpose/ defines these, and tests fake them.
#pragma once

#include "lib/range.hpp"

namespace memfeed::sources {

struct Trial {
  unsigned working = 0;      // MEMFEED_SOURCE_ bits
  const char* why_not = "";  // for the layer that matters, if it does not work
};

// Each start tries its layers on scratch memory. The caller of these three holds the coverage lock.
Trial start_hooks(unsigned wanted);  // may be repeated; hooks are never removed
Trial start_userfaultfd();
void stop_userfaultfd();

// In a forked child: lets go of the parent's descriptor.
void forget_parent();

// Signal-safe. They return 0 or a negative errno.
int arm(Range pages);
int disarm(Range pages);
// Up to Linux 6.16, disarm also takes pages from another userfaultfd. Arming refuses those.
inline int disarm_if_ours(Range pages) {
  const int error = arm(pages);
  return error != 0 ? error : disarm(pages);
}
bool may_still_arm();
// Whether armed pages are one mapping of anonymous memory.
bool is_one_anonymous_mapping(Range pages);
// -EAGAIN while a change has begun whose event has not been read.
int ask_for_unread_change();

}  // namespace memfeed::sources
