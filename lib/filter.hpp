// The watch filter: the mappings in which someone watches an address. Hooks ask it first, so that
// unrelated calls write no shared memory. One writer at a time; readers never wait.
#pragma once

#include "lib/os.hpp"

namespace memfeed {

class Filter {
 public:
  static constexpr std::size_t capacity = 65536;

  enum class Kind : std::uint8_t {
    none,
    unverified,  // its events are wanted, but it may have been replaced
    foreign,     // known to be of another kind
    arena_top,   // nobody watches it, so it is disarmed for good at its first discard
    armed,       // a reservation, or by now the memory of a heap that has grown into it
    verified,    // private anonymous memory, and armed if userfaultfd is in use
  };

  struct Entry {
    Range range;
    Kind kind = Kind::none;
  };

  // Changes with every write; odd during one. Acquire pairs with the end of write().
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_acquire); }
  [[nodiscard]] const std::atomic<std::uint64_t>* version_place() const { return &version_; }

  enum class Place {
    apart,
    in_gap,  // it just fills the space between two entries
    inside,  // at least in part; this is also the answer beside a write
  };

  // Signal-safe. `version_before` is a recent version().
  [[nodiscard]] Place place_of(Range range, std::uint64_t version_before) const {
    const Layout layout = load_layout();
    const std::size_t index = first_ending_after(layout, range.start);
    const Address next = index < layout.count ? load(layout, index).range.start : ~Address{0};
    const bool in_gap =
        next == range.end && index != 0 && load(layout, index - 1).range.end == range.start;
    if (next < range.end || !is_still(version_before)) return Place::inside;
    return in_gap ? Place::in_gap : Place::apart;
  }
  [[nodiscard]] bool may_overlap(Range range, std::uint64_t version_before) const {
    return place_of(range, version_before) == Place::inside;
  }

  // Signal-safe. The first run in `range` of this kind or a later one; beside a write, nothing.
  [[nodiscard]] Range first_run(Range range, Kind least) const;

  // The rest is for the writer.
  [[nodiscard]] std::size_t size() const { return load_layout().count; }

  // The first entry that ends after `address`; of kind none if there is none.
  [[nodiscard]] Entry next(Address address) const;

  // Returns false, and leaves what overlaps unverified, if there is no room.
  bool set(Range range, Kind kind);
  void unverify(Range range);  // an arena_top stays, as it promises nothing

 private:
  // A sorted array with a gap where it was last written, since new mappings come in runs.
  struct Layout {
    std::uint32_t count, gap;
    [[nodiscard]] std::size_t place(std::size_t index) const {
      return index < gap ? index : index + capacity - count;
    }
  };
  struct Cell {
    std::atomic<Address> start_and_kind, end;
  };

  // Acquire keeps a reader's second look at the version after these loads, and pairs with the
  // writer's release stores: a reader that sees one of them also sees the odd version before it.
  [[nodiscard]] Layout load_layout() const {
    const std::uint64_t word = layout_.load(std::memory_order_acquire);
    return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32)};
  }
  [[nodiscard]] Entry load(Layout layout, std::size_t index) const {
    const Cell& cell = cells_[layout.place(index)];
    const Address word = cell.start_and_kind.load(std::memory_order_acquire);
    return {{word & ~Address{7}, cell.end.load(std::memory_order_acquire)},
            static_cast<Kind>(word & 7)};
  }
  [[nodiscard]] std::size_t first_ending_after(Layout layout, Address address) const {
    std::size_t low = 0, high = layout.count;
    while (low < high) {
      const std::size_t middle = (low + high) / 2;
      if (cells_[layout.place(middle)].end.load(std::memory_order_acquire) > address) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  [[nodiscard]] bool is_still(std::uint64_t version_before) const {
    return version() == (version_before & ~std::uint64_t{1});
  }

  void store(std::size_t place, Entry entry);
  void write(std::size_t first, std::size_t last, const Entry* entries, std::size_t count);

  alignas(64) std::atomic<std::uint64_t> version_{0};
  std::atomic<std::uint64_t> layout_{0};
  Cell cells_[capacity]{};
};

}  // namespace memfeed
