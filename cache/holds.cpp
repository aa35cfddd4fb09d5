#include "cache/holds.hpp"

#include <linux/membarrier.h>

#include <utility>

#include "cache/cache.hpp"

namespace {

// Those of a thread that has none. They are never written.
alignas(memfeed::Lane) char no_lanes[memfeed::cache_ids * sizeof(memfeed::Lane)];

}  // namespace

// Protected, so that a second copy of memfeed in the process never takes this one's slots.
asm(".protected memfeed_hit_lanes_1");
[[gnu::used]] __thread char* memfeed_hit_lanes_1 MEMFEED_HIT_TLS = no_lanes;

namespace memfeed {
namespace {

static_assert(sizeof(Lane) == (MEMFEED_HIT_LANE_BITS & -MEMFEED_HIT_LANE_BITS));

// A thread's part in the caches. When the thread ends, the next new one takes it over. So may one
// in a forked child, whose caches never get the ids of its parent's.
struct Thread {
  Thread* next;
  std::atomic<bool> in_use;
  Lane lanes[cache_ids];
};

// Under the lock.
Thread* threads = nullptr;
pthread_key_t exit_key;
bool has_exit_key = false;

// Relaxed: no hit can be using the slot, and its owner takes the lock before the next one does.
void reset(Slot& slot, Address state) {
  slot.holds.store(state, std::memory_order_relaxed);
  slot.hits.store(0, std::memory_order_relaxed);
}

void bind(Lane& lane, Cache& cache) {
  if (lane.ring_size == 0) {
    lane.last_taken() = lane.ring.next = &lane.ring;
    lane.ring_size = 1;
  }
  for_each_slot(lane, [](Slot& slot) { reset(slot, Slot::free); });
  lane.next = std::exchange(cache.lanes, &lane);
  cache.slots += 1 + lane.ring_size;
}

bool double_ring(Lane& lane, Cache& cache) {
  const std::size_t size = os::pages_of({0, lane.ring_size * sizeof(Slot)}).size();
  auto* slots = static_cast<Slot*>(os::map(size));
  if (slots == nullptr) return false;
  const std::size_t count = size / sizeof(Slot);
  for (std::size_t index = count; index-- != 0;) {
    reset(slots[index], Slot::free);
    slots[index].next = std::exchange(lane.last_taken()->next, &slots[index]);
  }
  lane.ring_size += count;
  lane.passed = 0;
  cache.slots += count;
  return true;
}

void give_up_thread(void* thread) {
  memfeed_hit_lanes_1 = no_lanes;
  static_cast<Thread*>(thread)->in_use.store(false, std::memory_order_release);
}

bool adopt_thread() {
  Thread* thread = threads;
  // Acquire pairs with the release at the last owner's exit.
  while (thread != nullptr && thread->in_use.load(std::memory_order_acquire)) thread = thread->next;
  if (thread == nullptr) {
    thread = static_cast<Thread*>(os::map(sizeof(Thread)));
    if (thread == nullptr) return false;
    thread->next = std::exchange(threads, thread);
  }
  thread->in_use.store(true, std::memory_order_relaxed);  // the lock keeps other takers out
  if (!has_exit_key) has_exit_key = pthread_key_create(&exit_key, give_up_thread) == 0;
  if (has_exit_key) pthread_setspecific(exit_key, thread);
  memfeed_hit_lanes_1 = reinterpret_cast<char*>(thread->lanes);
  return true;
}

bool membarrier(int command) { return os::call(SYS_membarrier, command, 0, 0) == 0; }

// With other threads running this takes milliseconds, and at load time there are seldom any.
[[gnu::constructor]] void register_early() {
  membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

// A ring that is over half full has to grow, or searches would get long.
bool has_room(Lane& lane) {
  std::size_t free = 0;
  for_each_slot(lane,
                [&](const Slot& slot) { free += &slot != &lane.first && slot.is_free() ? 1 : 0; });
  return free * 2 >= lane.ring_size;
}

// Relaxed: it was bound by this thread, or by one that ended before this one took over.
bool is_bound(const Lane& lane) {
  return lane.first.holds.load(std::memory_order_relaxed) != Slot::unbound;
}

}  // namespace

Slot* find_free_slot(const Cache& cache) {
  Lane& lane = this_lane(&cache);
  if (lane.first.is_free()) return &lane.first;
  if (!is_bound(lane)) return nullptr;
  for (Slot*& slot = lane.last_taken(); !slot->is_free(); slot = slot->next) {
    if (++lane.passed <= lane.ring_size) continue;
    if (!has_room(lane)) return nullptr;
    lane.passed = 0;
  }
  return lane.last_taken();
}

Slot* make_free_slot(Cache& cache) {
  if (memfeed_hit_lanes_1 == no_lanes && !adopt_thread()) return nullptr;
  Lane& lane = this_lane(&cache);
  if (!is_bound(lane)) bind(lane, cache);
  Slot* slot = find_free_slot(cache);
  return slot == nullptr && double_ring(lane, cache) ? find_free_slot(cache) : slot;
}

void unbind_slots(Cache& cache) {
  for_each_slot(cache.lanes, [](Slot& slot) { reset(slot, Slot::unbound); });
}

void prepare_holds() {
  // The flag also sends hits and releases the slow way, where ThreadSanitizer is told of them.
  if (is_hidden_from_thread_sanitizer() || !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
    process.ring.raise(gate_fenced);
}

void barrier_on_all_threads() {
  os::full_fence();
  if ((process.ring.gate() & gate_fenced) != 0 || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    return;
  // It has been denied since the start. A hit that passed the gate before the flag rose has no
  // fence, but its store does not stay in the core's buffer for milliseconds.
  process.ring.raise(gate_fenced);
  constexpr long pause = 5'000'000;
  for (const std::uint64_t end = os::now_in_nanoseconds() + pause; os::now_in_nanoseconds() < end;)
    os::nap(pause);
}

}  // namespace memfeed
