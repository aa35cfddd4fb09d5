// Finds regions by address. Regions may overlap, but none lies within another; so they are in the
// same order by start and by end, and each page points to the region that reaches farthest from it.
#pragma once

#include "cache/region.hpp"
#include "lib/page_map.hpp"

namespace memfeed {

class Index {
 public:
  using Map = PageMap<Region>;

  // Needs no lock; see PageMap::guess_block. Acquire pairs with reserve.
  [[nodiscard]] Address guess_block(Address address) const {
    return is_reserved_.load(std::memory_order_acquire) ? map_.guess_block(address) : 0;
  }

  [[nodiscard]] Region* at(Address address) const { return map_.at(address); }

  [[nodiscard]] Region* first(Range pages) const { return map_.first(pages); }

  // Has `remove` called for all that overlaps; each removal may uncover another region.
  template <class Remove>
  void remove_all(Range pages, Remove remove) {
    while (Region* region = first(pages)) {
      pages.start = std::max(pages.start, region->pages.start);
      remove(*region);
    }
  }

  // A region that lies within `pages` or encloses them.
  [[nodiscard]] Region* nested(Range pages) const {
    Region* region = first(pages);
    if (region != nullptr && region->pages.start < pages.start && region->pages.end < pages.end)
      region = first({region->indexed_end, pages.end});
    return region != nullptr && (pages.contains(region->pages) || region->pages.contains(pages))
               ? region
               : nullptr;
  }

  // While this stays the same, a range that had no region still has none.
  [[nodiscard]] std::uint64_t insertions() const { return insertions_; }

  [[nodiscard]] bool reserve() {
    if (!map_.reserve()) return false;
    // Written only once, so that misses leave the hits' cache line alone.
    if (!is_reserved_.load(std::memory_order_relaxed))
      is_reserved_.store(true, std::memory_order_release);
    return true;
  }

  // Needs a reserve, and nothing nested.
  void insert(Region* region, bool may_overlap = true) {
    const Range pages = region->pages;
    Region* other = may_overlap ? first(pages) : nullptr;
    if (other != nullptr && other->pages.start < pages.start) {
      const Address was_indexed_to = other->indexed_end;
      other->indexed_end = pages.start;
      other = first({was_indexed_to, pages.end});
    }
    region->indexed_end = other != nullptr ? other->pages.start : pages.end;
    map_.assign({pages.start, region->indexed_end}, region);
    ++insertions_;
  }

  // Gives its pages back to the region before it. If memory for that is lacking, returns that
  // region, which must then be removed too.
  [[nodiscard]] Region* remove(const Region* region) {
    const Range indexed{region->pages.start, region->indexed_end};
    map_.assign(indexed, nullptr);
    Region* before = at(indexed.start - 1);
    if (before == nullptr || before->pages.end <= indexed.start) return nullptr;
    if (!map_.reserve()) return before;
    before->indexed_end = std::min(before->pages.end, indexed.end);
    map_.assign({indexed.start, before->indexed_end}, before);
    return nullptr;
  }

 private:
  std::atomic<bool> is_reserved_{false};
  Map map_;
  std::uint64_t insertions_ = 0;
};

}  // namespace memfeed
