#include "lib/process.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <cstring>

#include "lib/mappings.hpp"
#include "lib/sources.hpp"

namespace memfeed {

constinit Process process;

// For the inline hit. Protected, so that a second copy of memfeed never takes this one's gate.
static_assert(offsetof(Process, ring) + decltype(process.ring)::gate_offset() == 0);
asm(".globl memfeed_hit_gate_1\n"
    ".protected memfeed_hit_gate_1\n"
    ".set memfeed_hit_gate_1, _ZN7memfeed7processE\n"
    ".size memfeed_hit_gate_1, 1");

namespace {

constexpr unsigned being_prepared = ~0U;

// These are inherited.
unsigned generations = 0;
bool has_fork_handlers = false;
bool fork_leaves_pins_behind = false;

// Before Linux 5.12 a fork shares pinned pages with the child, and the parent's next write then
// moves the parent off them.
void publish_if_pins_move() {
  if (fork_leaves_pins_behind && generation() != 0)
    process.ring.publish({all_memory, MEMFEED_CAUSE_DISCARD, Event::vague});
}

void before_fork() {
  publish_if_pins_move();
  process.patching.lock();
}

void after_fork_in_parent() {
  process.patching.unlock();
  publish_if_pins_move();
}

void after_fork_in_child() {
  has_fork_handlers = true;  // the parent may not have got to say so
  process.patching.unlock();
  // Emulators, and kernels before 4.14, do not wipe.
  if (generation() != 0) std::memset(static_cast<void*>(&process), 0, sizeof process);
  sources::forget_parent();
  close_mappings();
}

}  // namespace

void prepare_process() {
  // First of all, or a fork could leave its child waiting for a thread that it does not have.
  if (generation() == 0) os::call(SYS_madvise, &process, sizeof process, MADV_WIPEONFORK);
  // Acquire and release order the preparation before any other thread's use.
  unsigned seen = 0;
  if (!process.generation.compare_exchange_strong(seen, being_prepared,
                                                  std::memory_order_acquire)) {
    while (process.generation.load(std::memory_order_acquire) == being_prepared) sched_yield();
    return;
  }
  if (!has_fork_handlers) {
    fork_leaves_pins_behind = !os::kernel_is_at_least(5, 12);
    has_fork_handlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
  }
  // A raw clone runs no fork handler.
  sources::forget_parent();
  close_mappings();
  // Before Linux 5.19 a write to a pinned page whose rights have been changed may copy the page.
  process.mprotect_moves_pins = !os::kernel_is_at_least(5, 19);
  process.generation.store(++generations, std::memory_order_release);
}

}  // namespace memfeed
