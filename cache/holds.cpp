#include "cache/holds.hpp"

#include <linux/membarrier.h>

#include <new>

#include "lib/process.hpp"

namespace {

constinit memfeed::Region some_region;
constinit memfeed::Slot never_free{.region{&some_region}, .next{&never_free}};
constinit memfeed::Slot* no_holder = &never_free;  // a hit reads no further than this field
constinit void* const no_thread = &no_holder;

}  // namespace

// Protected, so that a second copy of memfeed in the process never takes this one's slots.
asm(".protected memfeed_hit_thread_1");
__thread memfeed_hit_thread* memfeed_hit_thread_1 MEMFEED_HIT_TLS =
    reinterpret_cast<memfeed_hit_thread*>(&no_holder);

namespace memfeed {
namespace {

// Atomic only so that a fork, which may come at any moment, finds the list whole.
constinit std::atomic<Thread*> threads{nullptr};
std::size_t all_slots = 0;

pthread_key_t exit_key;
bool has_exit_key = false;

Thread* this_thread() {
  auto* holder = reinterpret_cast<char*>(memfeed_hit_thread_1);
  return holder != no_thread ? reinterpret_cast<Thread*>(holder - offsetof(Thread, holder))
                             : nullptr;
}

// Chains new slots, the last one to `after`.
void make_slots(Thread& thread, Slot* slots, std::size_t count, Slot* after) {
  for (std::size_t index = 0; index < count; ++index)
    new (&slots[index]) Slot{.next{index + 1 < count ? &slots[index + 1] : after}};
  thread.holder.slot = slots;
  thread.slots += count;
  all_slots += count;
}

Slot* double_slots(Thread& thread) {
  const std::size_t size = os::pages_of({0, thread.slots * sizeof(Slot)}).size();
  auto* slots = static_cast<Slot*>(os::map(size));
  if (slots == nullptr) return nullptr;
  std::atomic<Slot*>& link = thread.holder.slot->next;
  make_slots(thread, slots, size / sizeof(Slot), link.load(std::memory_order_relaxed));
  link.store(slots, std::memory_order_release);  // again for the sake of a fork
  return slots;
}

Thread* make_thread() {
  // Acquire pairs with the release at the last owner's exit.
  for (Thread* thread = first_thread(); thread != nullptr; thread = thread->next)
    if (!thread->in_use.load(std::memory_order_acquire)) return thread;

  auto* thread = static_cast<Thread*>(os::map(sizeof(Thread)));
  if (thread == nullptr) return nullptr;
  make_slots(*thread, thread->first_slots, std::size(thread->first_slots), thread->first_slots);
  thread->next = first_thread();
  threads.store(thread, std::memory_order_release);
  return thread;
}

void give_up_thread(void* thread) {
  memfeed_hit_thread_1 = static_cast<memfeed_hit_thread*>(no_thread);
  static_cast<Thread*>(thread)->in_use.store(false, std::memory_order_release);
}

// Acquire pairs with the release that emptied it.
bool is_free(const Slot& slot) { return slot.region.load(std::memory_order_acquire) == nullptr; }

bool membarrier(int command) { return os::call(SYS_membarrier, command, 0, 0) == 0; }

// With other threads running this takes milliseconds, and at load time there are seldom any.
[[gnu::constructor]] void register_early() {
  membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

}  // namespace

Slot* find_free_slot() {
  Thread* thread = this_thread();
  if (thread == nullptr) return nullptr;
  Slot*& slot = thread->holder.slot;
  for (; !is_free(*slot); slot = slot->next.load(std::memory_order_relaxed)) {
    if (++thread->passed < thread->slots) continue;
    // A ring that is over half full has to grow, or searches would get long.
    std::size_t free = 0;
    for_each_slot_of(*thread, [&](const Slot& each) { free += is_free(each) ? 1 : 0; });
    if (free * 2 < thread->slots) return nullptr;
    thread->passed = 0;
  }
  return slot;
}

Slot* make_free_slot() {
  if (this_thread() == nullptr) {
    Thread* thread = make_thread();
    if (thread == nullptr) return nullptr;
    thread->in_use.store(true, std::memory_order_relaxed);  // the lock keeps other takers out
    memfeed_hit_thread_1 = reinterpret_cast<memfeed_hit_thread*>(&thread->holder);
    if (!has_exit_key) has_exit_key = pthread_key_create(&exit_key, give_up_thread) == 0;
    if (has_exit_key) pthread_setspecific(exit_key, thread);
  }
  Slot* slot = find_free_slot();
  return slot != nullptr ? slot : double_slots(*this_thread());
}

Thread* first_thread() { return threads.load(std::memory_order_relaxed); }

std::size_t slot_count() { return all_slots; }

void prepare_barrier() {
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
