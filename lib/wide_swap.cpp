// The ring's 16-byte compare-and-swap, for processors that have none. libatomic's would deadlock in
// a signal handler. Only here can a stopped producer hold up the others.
#include <sched.h>

#include "lib/process.hpp"

extern "C" bool memfeed_wide_swap(std::uint64_t* halves, __uint128_t expected,
                                  __uint128_t wanted) __asm__("__sync_bool_compare_and_swap_16");

bool memfeed_wide_swap(std::uint64_t* halves, __uint128_t expected, __uint128_t wanted) {
  using namespace memfeed;
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  // A holder of another generation did not come through the fork.
  static constinit std::atomic<unsigned> holder{0};
  const unsigned own = generation() + 1;
  const os::SignalsBlocked blocked;
  // Sequentially consistent, all of these: the ring relies on a full barrier.
  while (holder.exchange(own) == own) sched_yield();
  const bool same = (__uint128_t{halves[1]} << 64 | halves[0]) == expected;
  if (same) {
    // The half that says that the slot is filled goes last.
    __atomic_store_n(&halves[0], static_cast<std::uint64_t>(wanted), __ATOMIC_SEQ_CST);
    __atomic_store_n(&halves[1], static_cast<std::uint64_t>(wanted >> 64), __ATOMIC_SEQ_CST);
  }
  holder.store(0);
  return same;
}
