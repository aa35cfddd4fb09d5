// What hooks and subscribers share. A forked child finds it all zeroed: nothing watched, nothing
// locked, and a generation that no inherited feed or cache has.
#pragma once

#include "lib/filter.hpp"
#include "lib/mutex.hpp"
#include "lib/ring.hpp"

namespace memfeed {

// Aligned to the largest page, so that it is wiped whole and alone.
struct alignas(65536) Process {
  Ring<16384> ring;

  // Read by every hooked call or slow path, and seldom written.
  std::atomic<unsigned> generation{0};
  std::atomic<unsigned> watching_everything{0};  // how many feeds do
  std::atomic<unsigned> sources{0};              // the layers that work now
  std::atomic<bool> hooks_need_trial{false};     // someone else has rewritten libc
  std::atomic<bool> saw_unhooked_unmap{false};
  std::atomic<bool> saw_dont_fork{false};
  std::atomic<bool> records_mappings{false};  // in `history`
  std::atomic<bool> mprotect_moves_pins{false};
  os::Descriptor userfaultfd;

  alignas(64) Mutex lifecycle;  // guards the making and ending of feeds and caches
  Mutex patching;               // keeps a fork from inheriting half a site, or the loader's lock
  Mutex coverage;               // guards the filter's writer, and the fields below it
  unsigned subscribers = 0;
  Position history_start = 0;
  std::atomic<Position> filter_position{0};
  os::Futex reading_round{0};  // twice the times gate_reading fell, plus one while someone waits

  // Where the kernel is slow to tell what is mapped: the latest calls that mapped or unmapped.
  // All events are vague, except those of new ordinary memory.
  Ring<256> history;
  Filter filter;
};

extern Process process;

// Relaxed: it changes only at a fork and before the first handle is made.
inline unsigned generation() { return process.generation.load(std::memory_order_relaxed); }

// Prepares `process`, once in each generation. Call it before taking any of its locks.
void prepare_process();

}  // namespace memfeed
