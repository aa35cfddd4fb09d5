#include "cache/holds.hpp"

#include <linux/membarrier.h>

#include <new>

#include "lib/process.hpp"

namespace memfeed {

__thread Holder* this_holder MEMFEED_FAST_TLS = nullptr;

namespace {

// Atomic only so that a fork, which may come at any moment, finds the list whole.
constinit std::atomic<Holder*> holders{nullptr};
std::size_t all_slots = 0;

pthread_key_t exit_key;
bool has_exit_key = false;

// Adds at least `count` slots after the current one.
bool add_slots(Holder& holder, std::size_t count) {
  count = os::pages_of({0, count * sizeof(Slot)}).size() / sizeof(Slot);
  auto* slots = static_cast<Slot*>(os::map(count * sizeof(Slot)));
  if (slots == nullptr) return false;
  for (std::size_t index = 0; index < count; ++index)
    new (&slots[index]) Slot{.next{&slots[index + 1]}};
  // Release, again for the sake of a fork.
  slots[count - 1].next.store(holder.slot->next.load(std::memory_order_relaxed),
                              std::memory_order_relaxed);
  holder.slot->next.store(slots, std::memory_order_release);
  holder.slot = slots;
  holder.slots += count;
  all_slots += count;
  return true;
}

Holder* make_holder() {
  // Acquire pairs with the release at the last owner's exit.
  for (Holder* holder = first_holder(); holder != nullptr; holder = holder->next)
    if (!holder->in_use.load(std::memory_order_acquire)) return holder;

  // Few slots at first, since each one is looked at whenever a hot region is retired.
  constexpr std::size_t count = 4;
  struct Block {
    Slot slots[count];
    Holder holder;
  };
  auto* block = static_cast<Block*>(os::map(sizeof(Block)));
  if (block == nullptr) return nullptr;
  for (std::size_t index = 0; index < count; ++index)
    block->slots[index].next.store(&block->slots[(index + 1) % count], std::memory_order_relaxed);
  Holder* holder = &block->holder;
  holder->slot = holder->first = block->slots;
  holder->slots = count;
  holder->next = first_holder();
  holders.store(holder, std::memory_order_release);
  all_slots += count;
  return holder;
}

void give_up_holder(void* holder) {
  this_holder = nullptr;
  static_cast<Holder*>(holder)->in_use.store(false, std::memory_order_release);
}

bool membarrier(int command) { return os::call(SYS_membarrier, command, 0, 0) == 0; }

// With other threads running this takes milliseconds, and at load time there are seldom any.
[[gnu::constructor]] void register_early() {
  membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

}  // namespace

Slot* find_free_slot() {
  Holder* holder = this_holder;
  if (holder == nullptr) return nullptr;
  for (;;) {
    // Acquire pairs with the release that emptied the slot.
    if (holder->slot->region.load(std::memory_order_acquire) == nullptr) return holder->slot;
    if (holder->passed >= holder->slots) {
      // A ring that is over half full has to grow, or searches would get long.
      const bool is_crowded = holder->found * 2 < holder->slots;
      holder->passed = holder->found = 0;
      if (is_crowded) return nullptr;
    }
    holder->slot = holder->slot->next.load(std::memory_order_relaxed);  // only the owner writes it
    ++holder->passed;
    if (holder->slot->region.load(std::memory_order_relaxed) == nullptr) ++holder->found;
  }
}

Slot* make_free_slot() {
  if (this_holder != nullptr)
    return add_slots(*this_holder, this_holder->slots) ? this_holder->slot : nullptr;
  Holder* holder = make_holder();
  if (holder == nullptr) return nullptr;
  holder->in_use.store(true, std::memory_order_relaxed);  // the lock keeps other takers out
  this_holder = holder;
  if (!has_exit_key) has_exit_key = pthread_key_create(&exit_key, give_up_holder) == 0;
  if (has_exit_key) pthread_setspecific(exit_key, holder);
  Slot* slot = find_free_slot();
  return slot != nullptr ? slot : make_free_slot();
}

Holder* first_holder() { return holders.load(std::memory_order_relaxed); }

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
  os::Futex never_woken{0};
  constexpr long pause = 5'000'000;
  for (const std::uint64_t end = os::now_in_nanoseconds() + pause; os::now_in_nanoseconds() < end;)
    os::wait(never_woken, 0, pause);
}

}  // namespace memfeed
