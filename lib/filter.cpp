#include "lib/filter.hpp"

namespace memfeed {

Range Filter::first_run(Range range, Kind least) const {
  const std::uint64_t version_before = version();
  const Layout layout = load_layout();
  Range run;
  for (std::size_t index = first_ending_after(layout, range.start); index < layout.count; ++index) {
    const Entry entry = load(layout, index);
    if (entry.range.start >= range.end || (!run.empty() && entry.range.start != run.end)) break;
    if (entry.kind >= least) run = run.empty() ? entry.range : run.hull(entry.range);
  }
  return is_still(version_before) ? run.clip(range) : Range{};
}

Filter::Entry Filter::next(Address address) const {
  const Layout layout = load_layout();
  const std::size_t index = first_ending_after(layout, address);
  return index < layout.count ? load(layout, index) : Entry{};
}

bool Filter::set(Range range, Kind kind) {
  const Layout layout = load_layout();
  const std::size_t first = first_ending_after(layout, range.start);
  std::size_t last = first;
  while (last < layout.count && load(layout, last).range.start < range.end) ++last;
  if (first == last && kind == Kind::none) return true;

  const Entry head = first != last ? load(layout, first) : Entry{range};
  const Entry tail = first != last ? load(layout, last - 1) : Entry{range};
  Entry pieces[3];
  std::size_t count = 0;
  if (head.range.start < range.start)
    pieces[count++] = {{head.range.start, range.start}, head.kind};
  if (kind != Kind::none) pieces[count++] = {range, kind};
  if (range.end < tail.range.end) pieces[count++] = {{range.end, tail.range.end}, tail.kind};

  if (layout.count - (last - first) + count <= capacity) {
    write(first, last, pieces, count);
    return true;
  }
  const Entry all{head.range.hull(tail.range), Kind::unverified};
  if (first != last) write(first, last, &all, 1);
  return false;
}

void Filter::unverify(Range range) {
  for (Entry entry = next(range.start); entry.range.overlaps(range);
       entry = next(entry.range.end)) {
    if (entry.kind != Kind::unverified && entry.kind != Kind::arena_top)
      set(entry.range.clip(range), Kind::unverified);
  }
}

void Filter::store(std::size_t place, Entry entry) {
  Cell& cell = cells_[place];
  cell.start_and_kind.store(entry.range.start | static_cast<Address>(entry.kind),
                            std::memory_order_release);
  cell.end.store(entry.range.end, std::memory_order_release);
}

// Replaces the entries from `first` up to `last`.
void Filter::write(std::size_t first, std::size_t last, const Entry* entries, std::size_t count) {
  // Relaxed: each release store below carries it.
  const std::uint64_t version = version_.load(std::memory_order_relaxed);
  version_.store(version + 1, std::memory_order_relaxed);

  const Layout old = load_layout();
  for (std::size_t index = old.gap; index < first; ++index) store(index, load(old, index));
  for (std::size_t index = old.gap; index-- > last;)
    store(index + capacity - old.count, load(old, index));
  for (std::size_t index = 0; index < count; ++index) store(first + index, entries[index]);
  layout_.store((old.count - (last - first) + count) | (first + count) << 32,
                std::memory_order_release);

  version_.store(version + 2, std::memory_order_release);
}

}  // namespace memfeed
