#include "cache/holds.hpp"

#include <linux/membarrier.h>

#include <new>
#include <utility>

#include "cache/cache.hpp"

namespace {

constinit memfeed::Slot never_free;
constexpr const void* gate = memfeed::process.ring.gate_word();
constexpr int lowest_byte = std::endian::native == std::endian::big ? 7 : 0;

}  // namespace

// Protected, so that a second copy of memfeed in the process never takes this one's slots.
asm(".protected memfeed_hit_slot_1, memfeed_hit_gate_1");
[[gnu::used]] __thread memfeed_hit_slot* memfeed_hit_slot_1 MEMFEED_HIT_TLS =
    reinterpret_cast<memfeed_hit_slot*>(&never_free);
__thread const unsigned char* const memfeed_hit_gate_1 MEMFEED_HIT_TLS =
    static_cast<const unsigned char*>(gate) + lowest_byte;

namespace memfeed {
namespace {

// A thread's part in the caches. When the thread ends, the next new one takes it over.
struct Thread {
  Thread* next;
  unsigned generation;
  std::atomic<bool> in_use;
  Lane* lanes[most_caches];
};

__thread Thread* last_thread MEMFEED_HIT_TLS = nullptr;

// Under the lock, and made anew in a forked child.
Thread* threads = nullptr;
alignas(Pool<Lane>) char lane_pool[sizeof(Pool<Lane>)];  // never destroyed: threads outlive main

pthread_key_t exit_key;
bool has_exit_key = false;

Thread* this_thread() {
  return last_thread != nullptr && last_thread->generation == generation() ? last_thread : nullptr;
}

void move_to(Slot& slot) { memfeed_hit_slot_1 = reinterpret_cast<memfeed_hit_slot*>(&slot); }

// Relaxed: no hit can be using the slot, and its owner takes the lock before the next one does.
void bind(Slot& slot, Address when_free) {
  slot.when_free = when_free;
  slot.holds.store(when_free, std::memory_order_relaxed);
  slot.hits.store(0, std::memory_order_relaxed);
}

// Chains new slots, the last one to `after`.
void make_slots(Lane& lane, Slot* slots, std::size_t count, Slot* after) {
  for (std::size_t index = 0; index < count; ++index) {
    Slot* following = index + 1 < count ? &slots[index + 1] : after;
    new (&slots[index]) Slot{.next = following, .following = following};
  }
  lane.cursor = slots;
  lane.slots += count;
}

bool double_slots(Lane& lane) {
  const std::size_t size = os::pages_of({0, lane.slots * sizeof(Slot)}).size();
  auto* slots = static_cast<Slot*>(os::map(size));
  if (slots == nullptr) return false;
  Slot* before = lane.cursor;
  make_slots(lane, slots, size / sizeof(Slot), before->following);
  before->following = slots;
  return true;
}

void give_up_thread(void* thread) {
  move_to(never_free);
  last_thread = nullptr;
  static_cast<Thread*>(thread)->in_use.store(false, std::memory_order_release);
}

Thread* adopt_thread() {
  Thread* thread = threads;
  // Acquire pairs with the release at the last owner's exit.
  while (thread != nullptr && thread->in_use.load(std::memory_order_acquire)) thread = thread->next;
  if (thread == nullptr) {
    thread = static_cast<Thread*>(os::map(sizeof(Thread)));
    if (thread == nullptr) return nullptr;
    thread->generation = generation();
    thread->next = std::exchange(threads, thread);
  }
  thread->in_use.store(true, std::memory_order_relaxed);  // the lock keeps other takers out
  if (!has_exit_key) has_exit_key = pthread_key_create(&exit_key, give_up_thread) == 0;
  if (has_exit_key) pthread_setspecific(exit_key, thread);
  move_to(never_free);  // not one of a parent's
  return last_thread = thread;
}

Lane* make_lane() {
  auto& pool = *std::launder(reinterpret_cast<Pool<Lane>*>(lane_pool));
  if (!pool.reserve()) return nullptr;
  Lane* lane = pool.take();
  make_slots(*lane, lane->first_slots, std::size(lane->first_slots), lane->first_slots);
  return lane;
}

bool membarrier(int command) { return os::call(SYS_membarrier, command, 0, 0) == 0; }

// With other threads running this takes milliseconds, and at load time there are seldom any.
[[gnu::constructor]] void register_early() {
  membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

// A ring that is over half full has to grow, or searches would get long.
bool has_room(Lane& lane) {
  std::size_t free = 0;
  Slot* slot = lane.cursor;
  for (std::size_t count = lane.slots; count != 0; --count, slot = slot->following)
    free += slot->region() == nullptr ? 1 : 0;
  return free * 2 >= lane.slots;
}

}  // namespace

Slot* find_free_slot(const Cache& cache) {
  Slot& last = this_slot();
  if (last.is_free_for(&cache)) return &last;
  Thread* thread = this_thread();
  Lane* lane = thread != nullptr ? thread->lanes[cache.id] : nullptr;
  if (lane == nullptr || lane->cursor->when_free != Slot::free_for(&cache)) return nullptr;
  for (; lane->cursor->region() != nullptr; lane->cursor = lane->cursor->following) {
    if (++lane->passed < lane->slots) continue;
    if (!has_room(*lane)) return nullptr;
    lane->passed = 0;
  }
  if (&last != &never_free) last.next = lane->cursor;
  move_to(*lane->cursor);
  return lane->cursor;
}

Slot* make_free_slot(Cache& cache) {
  Thread* thread = this_thread();
  if (thread == nullptr && (thread = adopt_thread()) == nullptr) return nullptr;
  Lane*& lane = thread->lanes[cache.id];
  if (lane == nullptr && (lane = make_lane()) == nullptr) return nullptr;
  if (lane->cursor->when_free == Slot::unbound) {
    lane->next = std::exchange(cache.lanes, lane);
  } else if (Slot* slot = find_free_slot(cache)) {
    return slot;
  } else if (!double_slots(*lane)) {
    return nullptr;
  }
  for (Slot* slot = lane->cursor; slot->when_free == Slot::unbound; slot = slot->following) {
    bind(*slot, Slot::free_for(&cache));
    ++cache.slots;
  }
  return find_free_slot(cache);
}

void unbind_slots(Cache& cache) {
  for_each_slot(cache.lanes, [](Slot& slot) { bind(slot, Slot::unbound); });
}

void prepare_holds() {
  threads = nullptr;
  new (lane_pool) Pool<Lane>;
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
