#include "lib/unread.hpp"

#include <sched.h>

#include "lib/level.hpp"
#include "lib/sources.hpp"

namespace memfeed {
namespace {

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
    if (recover_userfaultfd(answer) || !has_source(MEMFEED_SOURCE_USERFAULTFD)) answer = 0;
  }
  await_reader();
  return answer == 0;
}

void await_unread_changes_locked() {
  if (has_source(MEMFEED_SOURCE_USERFAULTFD)) poll_for_unread_changes();
  await_reader();
}

void begin_reading() { process.ring.raise(gate_reading); }

void end_reading() {
  process.ring.lower(gate_reading);
  const std::uint32_t next = (process.reading_round.load() | 1) + 1;
  if ((process.reading_round.exchange(next) & 1) != 0) os::wake(process.reading_round);
}

}  // namespace memfeed
