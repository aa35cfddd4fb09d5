// The ring of events: many producers, any number of readers, fixed memory, no locks.
//
// A producer fills the slot at the head with one 16-byte compare-and-swap, and then anyone may move
// the head past it. So there is no claimed-but-empty slot: a producer that is stopped at any point
// holds nobody up and hides nothing, and when it resumes its swap fails. Readers write nothing.
#pragma once

#include "lib/event.hpp"
#include "lib/os.hpp"

namespace memfeed {

// The number of an event, shifted past the gate's flags.
using Position = std::uint64_t;

// The head shares a word, the gate, with every reason for a hit to leave its fast path.
enum GateFlag : std::uint64_t {
  gate_reading = 1,  // an event may have been read from userfaultfd and not yet published
  gate_checked = 2,  // level checked
  gate_fenced = 4,   // there is no membarrier
  gate_applied = 8,  // the caches have applied every event; each new one lowers it
};

template <std::size_t Slots>
class Ring {
 public:
  static constexpr Position step = 256;

  static constexpr std::size_t gate_offset() { return offsetof(Ring, gate_); }

  // Acquire pairs with advance(): the slots before the head are filled.
  [[nodiscard]] std::uint64_t gate() const { return gate_.load(std::memory_order_acquire); }
  [[nodiscard]] Position head() const { return gate() & -step; }

  // Sequentially consistent, so that a flag is up before the syscall that follows, and comes down
  // after the events that precede.
  void raise(GateFlag flag) { gate_.fetch_or(flag); }
  void lower(GateFlag flag) { gate_.fetch_and(~std::uint64_t{flag}); }

  // Raises gate_applied, unless the head has moved on. It releases what the reader has done.
  void mark_applied(Position position) {
    std::uint64_t gate = gate_.load();
    while ((gate & -step) == position && !gate_.compare_exchange_weak(gate, gate | gate_applied)) {
    }
  }

  // Signal-safe. The event is behind the head when this returns.
  void publish(const Event& event) {
    for (bool mine = false; !mine;) {
      const Position at = head();
      Slot& slot = slot_at(at);
      const Packed old = slot.load();
      if (head() != at) continue;  // `old` may be from a later lap
      if (old >> lap_shift != lap_of(at)) {
        // A full barrier. It fails if `old` was torn or has been replaced.
        auto* whole = static_cast<Packed*>(__builtin_assume_aligned(&slot.whole, 16));  // for s390x
        mine = __sync_bool_compare_and_swap(whole, old, pack(event, at));
        if (!mine) continue;
      }
      if (mine && event.may_unmap()) raise_to(last_unmap_end_, at + step);
      advance(at);
    }
    wake();
  }

  // Whether a reader at this position has had each event that may have unmapped, of those whose
  // publish has returned.
  [[nodiscard]] bool has_no_unmap_from(Position position) const {
    return last_unmap_end_.load() <= position;
  }

  // Gives `apply` each event from `from` up to the head, and returns where to go on.
  template <class Apply>
  Position read(Position from, Apply apply) const {
    for (const Position end = head(); from != end; from += step) {
      const Packed packed = slot_at(from).load();
      // A slot is refilled only once the head has come round to it.
      if (const Position now = head(); now - from >= Slots * step) {
        apply(anything_changed);
        return now;
      }
      apply(unpack(packed));
    }
    return from;
  }

  // Sleeps until a publish or a wake, unless `has_work`.
  template <class HasWork>
  void sleep_unless(HasWork has_work) {
    // The fence pairs with the sequentially consistent write before a wake: either that sees the
    // sleeper's bit, or `has_work` sees what was written.
    const std::uint32_t round = sleepers_.fetch_or(1) | 1;
    os::full_fence();
    if (!has_work()) os::wait(sleepers_, round);
  }

  // Signal-safe. Call it after a sequentially consistent write, or under the sleeper's lock.
  void wake() {
    // Adding one clears the bit and starts a new round. If it fails, someone else has done so.
    std::uint32_t round = sleepers_.load();
    if ((round & 1) != 0 && sleepers_.compare_exchange_strong(round, round + 1))
      os::wake(sleepers_);
  }

 private:
  using Packed = __uint128_t;
  static constexpr int page_shift = 12, end_shift = 45, kind_shift = 90, lap_shift = 97;

  union alignas(16) Slot {
    Packed whole;
    std::uint64_t halves[2];

    // May be torn, which both callers detect. Acquire keeps their next look at the head after it.
    [[nodiscard]] Packed load() const {
      Slot copy{};
      copy.halves[0] = __atomic_load_n(&halves[0], __ATOMIC_ACQUIRE);
      copy.halves[1] = __atomic_load_n(&halves[1], __ATOMIC_ACQUIRE);
      return copy.whole;
    }
  };

  static constexpr std::uint32_t lap_of(Position at) {
    return (at / step / Slots + 1) & 0x7fff'ffff;
  }

  static Packed pack(const Event& event, Position at) {
    return Packed{event.range.start >> page_shift} |
           Packed{event.range.end >> page_shift} << end_shift |
           static_cast<Packed>(event.cause | event.flags << 3) << kind_shift |
           Packed{lap_of(at)} << lap_shift;
  }

  static Event unpack(Packed packed) {
    constexpr Address pages = (Address{1} << end_shift) - 1;
    const auto kind = static_cast<unsigned>(packed >> kind_shift);
    return {{(static_cast<Address>(packed) & pages) << page_shift,
             (static_cast<Address>(packed >> end_shift) & pages) << page_shift},
            static_cast<std::uint8_t>(kind & 7),
            static_cast<std::uint8_t>(kind >> 3 & 15)};
  }

  // Sequentially consistent, like the rest of a publish.
  static void raise_to(std::atomic<Position>& word, Position least) {
    for (Position now = word.load(); now < least && !word.compare_exchange_weak(now, least);) {
    }
  }

  // Sequentially consistent: it releases the slot to readers, and precedes wake().
  void advance(Position filled) {
    std::uint64_t gate = gate_.load();
    while ((gate & -step) == filled &&
           !gate_.compare_exchange_weak(gate, (gate + step) & ~gate_applied)) {
    }
  }

  Slot& slot_at(Position at) { return slots_[at / step % Slots]; }
  [[nodiscard]] const Slot& slot_at(Position at) const { return slots_[at / step % Slots]; }

  alignas(64) std::atomic<std::uint64_t> gate_{0};
  alignas(64) os::Futex sleepers_{0};  // twice the round, plus one while someone sleeps
  std::atomic<Position> last_unmap_end_{0};
  alignas(64) Slot slots_[Slots]{};
};

}  // namespace memfeed
